"""What commands do that no request needs."""
