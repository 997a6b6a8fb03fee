"""Views over the store: the command line, HTTP, MCP and the web pages."""
