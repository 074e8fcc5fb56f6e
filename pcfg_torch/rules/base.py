"""What a rule set owes the CKY chart."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.passes import Pass, Weights
from pcfg_torch.semirings import Semiring


class Item(NamedTuple):
    """A step of a derivation. Those with a `role` are a rule set's own, and are no nodes of the tree."""

    start: int
    end: int
    symbol: int
    role: str = ""


Choices = tuple[np.ndarray, Callable[[int], Sequence[Item]]]


class Cells(NamedTuple):
    """One sentence's filled chart. Tables are indexed [start, end, symbol]."""

    weights: dict[str, np.ndarray]  # the rules' weights and the emissions
    unscored: np.ndarray  # before the span's own score
    scored: np.ndarray
    left: np.ndarray  # as `Step.as_children` gave them
    right: np.ndarray


class Step(ABC):
    """A rule set in one semiring. A cell is [..., batch, start, symbol] and holds all spans of one width."""

    def __init__(self, semiring: Semiring) -> None:
        self.semiring = semiring

    def from_words(self, emissions: Tensor) -> Tensor:
        """The cell of width 1, from log-weights."""
        return self.semiring.convert(emissions)

    def as_children(self, cell: Tensor, width: int) -> tuple[Tensor, Tensor]:
        """What `combine` needs of a cell as a left and as a right child."""
        return cell, cell

    @abstractmethod
    def combine(self, lefts: list[Tensor], rights: list[Tensor]) -> Tensor:
        """The next cell. For each split point in turn, the lists hold the children of every span."""


class Rules(ABC):
    """Log-weights of a binary grammar. They need not be normalized, and may be -inf."""

    #: Each weight's number of axes, not counting the batch axis that gives each sentence its own grammar.
    AXES: ClassVar[dict[str, int]]
    #: Whether `choices` reads `Cells.left` and `Cells.right`.
    WALKS_CHILDREN: ClassVar[bool] = False
    #: The folder of `kernels` that holds the tuned paths, if there are any.
    OPERATOR: ClassVar[str | None] = None
    #: The symbols that only binarization made. A span that has no other symbol is no constituent.
    helpers: tuple[int, ...] = ()
    num_symbols: int
    num_nonterminals: int
    root: Tensor

    @property
    def weights(self) -> Weights:
        return {name: getattr(self, name) for name in self.AXES}

    def with_weights(self, **weights: Tensor) -> Self:
        """The same rules with some weights replaced."""
        if unknown := weights.keys() - self.AXES.keys():
            raise TypeError(f"{type(self).__name__} has the weights {list(self.AXES)}, not {sorted(unknown)}")
        rules = copy(self)
        rules.__dict__.update(weights)
        rules._check()
        return rules

    def batched(self, name: str) -> Tensor:
        """A weight with its batch axis, which has size 1 if the weight is shared."""
        weight = getattr(self, name)
        return weight if weight.dim() > self.AXES[name] else weight.unsqueeze(0)

    def pick(self, name: str, rows: Tensor, *index: Tensor) -> Tensor:
        """Entries of a weight, each from the grammar of the sentence in `rows`."""
        weight = getattr(self, name)
        return weight[rows, *index] if weight.dim() > self.AXES[name] else weight[index]

    def symbols_at(self, width: int) -> slice:
        """The symbols that a cell of this width holds."""
        return (
            slice(self.num_nonterminals, self.num_symbols) if width == 1 else slice(0, self.num_nonterminals)
        )

    def check_preterminals(self, count: int) -> None:
        if count != (expected := self.num_symbols - self.num_nonterminals):
            raise ValueError(
                f"emissions has {count} preterminals on its last axis, but the rules have {expected}"
            )

    def same_rules(self, other: "Rules") -> bool:
        """Whether weights at the same position belong to the same rule."""
        return type(self) is type(other)

    def additive(self, question: str) -> "Rules":
        """The same grammar in the form that the named query needs: one where a tree's score is a sum of weights."""
        return self

    def tuned(self, weights: Weights, lengths: Tensor, backend: Backend) -> Pass | None:
        """The tuned inside pass. `weights` has the chart's weights too."""
        if self.OPERATOR is None:
            return None
        like, arguments = next(iter(weights.values())), (weights, lengths, backend, *self._structure())
        return dispatch.run(self.OPERATOR, "inside_pass", backend, like, *arguments)

    def _structure(self) -> tuple[Any, ...]:
        """What the tuned paths need beside the weights."""
        return ()

    def best_nodes(self, weights: Weights, lengths: Tensor, backend: Backend) -> list[np.ndarray] | None:
        """A rule set's own Viterbi: each tree in preorder, as rows (label, start, end, number of children)."""
        return None

    @abstractmethod
    def step(self, semiring: Semiring, backend: Backend) -> Step:
        """The reference recurrence."""

    @abstractmethod
    def choices(self, cells: Cells, item: Item) -> Choices:
        """The same recurrence, from the top: the ways to build an item."""

    @abstractmethod
    def score_binary(self, rows: Tensor, parent: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """The log-weights of these rules, whose parents are nonterminals."""

    def score_unary(self, rows: Tensor, parent: Tensor, child: Tensor) -> Tensor:
        return self.root.new_full(rows.shape, -torch.inf)

    def _check(self) -> None:  # noqa: B027
        """Read the sizes off the weights, and raise if they disagree."""

    def _require(self, name: str, meaning: str, *shapes: tuple[int, ...]) -> None:
        shape = tuple(getattr(self, name).shape)
        if shape not in shapes and shape[1:] not in shapes:
            options = " or ".join(str(list(option)) for option in shapes)
            raise ValueError(
                f"{name} must have shape {meaning} = {options}, with an optional batch axis first; got {list(shape)}"
            )

    def _read_sizes(self, name: str, meaning: str) -> tuple[int, ...]:
        shape, axes = getattr(self, name).shape, self.AXES[name]
        if len(shape) not in (axes, axes + 1):
            raise ValueError(
                f"{name} must have shape {meaning}, with an optional batch axis first; got {list(shape)}"
            )
        return tuple(shape[-axes:])

    def _set_sizes(self, nonterminals: int, symbols: int) -> None:
        if not 0 < nonterminals < symbols:
            raise ValueError(
                f"the rules have N = {nonterminals} nonterminals and S = {symbols} symbols, "
                "but S counts the nonterminals and at least one preterminal"
            )
        self.num_nonterminals, self.num_symbols = nonterminals, symbols
        self._require("root", "[N] or [S]", (nonterminals,), (symbols,))


def leaf() -> Choices:
    return np.zeros(1), lambda _: ()
