"""Low-rank and simple rules."""
