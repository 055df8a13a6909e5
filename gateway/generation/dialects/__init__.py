"""How each family of models writes its calls, and the one reader of them."""
