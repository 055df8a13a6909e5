"""The Responses API: a translation to the one internal request, and a memory of past replies.

`routes` takes a `body`. `reading` makes `items` of its input and `tools` of its tools, which
`conversation` and `toolbox` put in a model's terms. A `run` turns the events into `output`, for a
stream, a whole reply or the background, and puts the result in the `archive`, where the routes in
`stored` find it.
"""
