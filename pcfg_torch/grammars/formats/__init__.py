"""Grammar files: one module a format."""
