"""From words to what a model reads: unknown words, word classes and tags."""
