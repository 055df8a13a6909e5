"""What a caller's JSON schema allows, whichever way a model will spell it."""
