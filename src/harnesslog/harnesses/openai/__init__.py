"""The `openai` client: its Responses and Chat Completions calls."""
