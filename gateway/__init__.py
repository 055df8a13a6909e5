"""inhouse: the OpenAI API, served from local models."""

__version__ = "0.1.0"
