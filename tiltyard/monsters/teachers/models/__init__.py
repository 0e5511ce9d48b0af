"""The language models that may teach: local, or behind an OpenAI-compatible URL."""
