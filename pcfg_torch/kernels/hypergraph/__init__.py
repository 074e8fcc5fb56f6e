"""Recurrences written out as lists of edges."""
