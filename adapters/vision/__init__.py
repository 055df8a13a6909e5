"""From an image's size to its tokens, and from its pixels to their features."""
