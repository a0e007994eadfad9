"""The HTTP API: its routes and documents, the console, and the OpenAPI description."""
