"""What the sampler's kernel takes and gives."""

from typing import NamedTuple

import numpy as np

NONE = -1  # in place of a child
DONE, FULL, TOO_LONG = (
    -1,
    -2,
    -3,
)  # how a call ends; otherwise with a symbol on an all but endless unary cycle


class Choices(NamedTuple):
    """Those of state s are at `starts[s]:starts[s + 1]`.

    States are the grammar's symbols, helpers, the root, then a state for each preterminal that picks its word.
    """

    starts: np.ndarray
    first: np.ndarray  # a state, or a word
    second: np.ndarray
    values: np.ndarray


class Request(NamedTuple):
    """`inside[start, end, state]` is of the given `words`, where NONE is any word."""

    symbols: int
    root: int
    max_length: int
    attempts: int
    words: np.ndarray
    inside: np.ndarray
    goes_on: bool  # whether spans that reach the last position may continue beyond it


class Drawn(NamedTuple):
    """Unless `end` is DONE, nothing else counts."""

    end: int
    tokens: np.ndarray  # padded
    sizes: np.ndarray  # each sample's numbers of words and of nodes
    nodes: np.ndarray  # 3 * symbol + number of children, in preorder, one tree after another
