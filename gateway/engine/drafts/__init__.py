"""Guesses at a sequence's next tokens, which one step then checks together.

A draft is kept only where it equals the token that is sampled anyway, so guesses change the
time and never the output.
"""
