"""OpenAI's Chat Completions API, in which a model is an agent."""
