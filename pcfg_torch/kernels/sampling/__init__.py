"""Sentences drawn from a grammar, top-down."""
