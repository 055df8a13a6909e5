"""The runners that use transformers' own modules, and its encoders."""
