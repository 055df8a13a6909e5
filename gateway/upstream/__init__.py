"""The same events, from another server: vLLM, SGLang, TGI, llama.cpp, or another inhouse.

`model` checks a request, `outgoing` writes it, `replicas` sends it, and `incoming` reads the reply.
"""
