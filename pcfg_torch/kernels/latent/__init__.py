"""Grammars with latent annotations."""
