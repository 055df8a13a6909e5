"""The Responses API: a translation to the one internal request, and a memory of past replies.

`routes` reads a `body` whose input is `items`. A `run` turns the events into `output`, for a
stream, a whole reply or the `background`, and puts the result in the `archive`.
"""
