"""The `fused` runner: a whole step of a Llama-shaped decoder in one call to a small C core."""
