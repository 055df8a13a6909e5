"""The same events, from another server: vLLM, SGLang, TGI, Ollama, llama.cpp, or another inhouse.

`model` checks a request's length. `identity` finds which of the `engines` is there, and `refusals`
turns away what that one would ignore. `relay` makes up for the rest: `outgoing` writes a body,
`replicas` sends it, and `incoming` reads the reply. Last, `promises` holds it to the request.
"""
