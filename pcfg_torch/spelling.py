"""Suggestions for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the closest choice; empty if none is close."""
    return "".join(f" Did you mean {match}?" for match in get_close_matches(name, list(choices), n=1))
