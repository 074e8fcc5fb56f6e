"""Lexicalized grammars on plain numbers, where sums over symbols and ranks are matrix products."""
