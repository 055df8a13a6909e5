"""What outlives the request that asked for it."""
