"""Tuned paths. Each computes what a recurrence computes in the log or max semiring, and is tested against it."""
