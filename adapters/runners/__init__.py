"""What implements `adapters.runner`, and the choice among them."""
