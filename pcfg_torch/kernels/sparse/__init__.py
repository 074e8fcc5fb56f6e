"""Rules as lists."""
