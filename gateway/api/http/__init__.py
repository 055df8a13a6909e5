"""What every dialect shares: access, decoding, errors, streams and request ids."""
