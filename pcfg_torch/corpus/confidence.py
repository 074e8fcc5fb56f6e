"""How sure a model is of a parse."""

from collections.abc import Sequence
from typing import NamedTuple


class Bracket(NamedTuple):
    """Words count from 0, and `end` is exclusive."""

    label: str
    start: int
    end: int
    probability: float


class Confidence(NamedTuple):
    """Probabilities given the words and any constraints. All are 0 for a sentence with no parse.

    Attributes:
        posterior: of the whole analysis.
        brackets: one for each of `tree.spans()`, in that order.
        arcs: of each word's head; None for a mark that cleaning hid from the model.
    """

    posterior: float
    brackets: Sequence[Bracket] = ()
    arcs: Sequence[float | None] = ()
