"""Model and checkpoint files, and their format versions."""
