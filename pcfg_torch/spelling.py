"""Suggestions for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the closest choice; empty if none is close."""
    spellings = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(name.lower(), spellings, n=1)
    return "".join(f" Did you mean {spellings[match]}?" for match in matches)
