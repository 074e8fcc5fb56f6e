"""Grammars read off a treebank."""
