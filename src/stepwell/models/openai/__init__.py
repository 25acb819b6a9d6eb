"""OpenAI's two formats, Chat Completions and Responses, and the providers that speak them."""
