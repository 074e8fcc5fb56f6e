"""The sampler of every PCFG: free, after a prefix, or at a given length. It draws on the CPU, from any device."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from pcfg_torch.chart import SpanTree
from pcfg_torch.corpus.tree import Tree
from pcfg_torch.errors import InputError
from pcfg_torch.kernels import dispatch
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.kernels.sampling.choices import DONE, NONE, TOO_LONG, Choices, Drawn, Request
from pcfg_torch.language.distribution import SentenceDistribution
from pcfg_torch.rules.contraction import contraction_of
from pcfg_torch.rules.matrices import reciprocal
from pcfg_torch.semirings import LOG

_ATTEMPTS = 100_000  # draws in a row that may outgrow the cap before we give up


class Samples(NamedTuple):
    """Sentences as word numbers. The padding is the number of the end, one past the last word."""

    tokens: Int[Tensor, "count n"]
    lengths: Int[Tensor, " count"]
    trees: list[Tree] | None = None


class TooLong(InputError):
    """No draw ended within the maximum length."""


class _Rows(NamedTuple):
    """Choices in any order, with their log-weights."""

    states: Tensor
    first: Tensor
    second: Tensor
    logs: Tensor


class GrammarChoices:
    """A language model as the kernel's lists of choices."""

    def __init__(self, model: SentenceDistribution) -> None:
        rules = contraction_of(model.rules)
        self.model, self.contraction, listing = model, rules, rules.listing()
        self.helpers = listing.helpers
        self.root = rules.size + (self.helpers.shape[1] if self.helpers else 0)
        self.count = self.root + 1 + len(model.word_totals)
        symbols = torch.arange(rules.size, device=rules.root.device)
        pickers = torch.arange(self.root + 1, self.count, device=symbols.device)
        single = [
            (symbols[-len(pickers) :], pickers, torch.zeros_like(model.word_totals)),
            (torch.full_like(symbols, self.root), symbols, rules.root),
            *([rules.unary.entries()] if rules.unary else []),
        ]
        if self.helpers:
            below, helper, logs = self.helpers.entries()
            single.append((helper + rules.size, below, logs))
        self.rows = _joined([_Rows(*listing[:4]), *(_with_one_child(*each) for each in single)])

    def extended(self, by_symbol: Float[Tensor, "*batch S"], words: Float[Tensor, "*batch T"]) -> Tensor:
        """Inside weights or totals of all states, from those of the symbols and of the preterminals' words."""
        helpers = [self.helpers.apply(by_symbol)] if self.helpers else []
        return torch.cat(
            [by_symbol, *helpers, LOG.sum(by_symbol + self.contraction.root, -1)[..., None], words], -1
        )

    def fitting(self) -> Choices:
        return self._sorted(self.rows, self.rows.logs > -inf)

    @cached_property
    def by_totals(self) -> Choices:
        return self.free(self.model.predictor.totals)

    def free(self, totals: Float[Tensor, " S"]) -> Choices:
        """Each choice weighs as much as all that can follow it."""
        model, (states, first, second, logs) = self.model, self.rows
        totals = self.extended(totals, model.word_totals)
        totals[self.root] = LOG.plus(totals[self.root], model.empty)
        logs = logs + totals[first] + totals[second].masked_fill(second == NONE, 0)
        preterminals, words, emissions = model.lexicon.entries()
        parts = [
            _Rows(states, first, second, logs),
            _with_one_child(preterminals + self.root + 1, words, emissions),
            _with_one_child(states.new_tensor([self.root]), states.new_tensor([NONE]), model.empty[None]),
        ]
        rows = _joined(parts)
        probabilities = (rows.logs + reciprocal(totals)[rows.states]).exp()
        choices = self._sorted(rows._replace(logs=probabilities), probabilities > 0)
        return choices._replace(values=_on_host("accumulated", choices.starts, choices.values))

    def _sorted(self, rows: _Rows, kept: Tensor) -> Choices:
        states, first, second, values = (each[kept].cpu().numpy() for each in rows)
        order = states.argsort(kind="stable")
        starts = states[order].searchsorted(np.arange(self.count + 1))
        return Choices(starts, first[order].astype(np.int32), second[order].astype(np.int32), values[order])


@dataclass
class Sampler:
    """Draws by number: sample i of a seed is the same in any batch, thread or process."""

    model: SentenceDistribution
    free: Choices
    rules: Choices
    request: Request

    @classmethod
    @torch.no_grad()
    def of(
        cls, choices: GrammarChoices, max_length: int, length: int | None, prefix: Sequence[str]
    ) -> Sampler:
        model = choices.model
        given = model.read(prefix) if prefix else []
        longest = max_length if length is None else length
        if longest < len(given):
            raise InputError(f"the prefix has {len(given)} words, but a sentence may have only {longest}")
        if length is None and model.predictor.log_total == -inf:
            raise InputError("the grammar has no sentences: no derivation from its start symbol ever ends")
        given += [NONE] * (0 if length is None else length - len(given))
        # At a given length only words are chosen freely, so the total weight may diverge.
        free = choices.by_totals if length is None else choices.free(choices.contraction.root - inf)
        inside = _inside(choices, given, length is None) if given else np.empty((0, 0, 0))
        if inside[0, -1, choices.root] == -inf if given else length == 0 and model.empty == -inf:
            size = "" if length is None else f" of {length} words"
            raise InputError(
                f"the model has no sentence{size}" + f" that starts with {' '.join(prefix)!r}" * bool(prefix)
            )
        words = np.array(given, np.int32)
        request = Request(len(model.symbols), choices.root, longest, _ATTEMPTS, words, inside, length is None)
        return cls(model, free, choices.fitting() if given else free, request)

    @classmethod
    @torch.no_grad()
    def once(cls, model: SentenceDistribution, max_length: int) -> Sampler:
        """One attempt a sample at a PCFG's rules as they are, for mixtures that then pick another grammar."""
        choices = GrammarChoices(model)
        free = choices.free(torch.zeros_like(choices.contraction.root))
        nothing = np.empty(0, np.int32), np.empty((0, 0, 0))
        return cls(
            model, free, free, Request(len(model.symbols), choices.root, max_length, 1, *nothing, True)
        )

    def draw(self, count: int, seed: int, first: int = 0, trees: bool = False) -> Samples:
        """The samples numbered from `first`, on the CPU."""
        if count < 0:
            raise InputError(f"the number of samples must be 0 or more, not {count}")
        arguments = self.free, self.rules, self.request, seed, range(first, first + count)
        drawn: Drawn = _on_host("sentences", *arguments, len(self.model.words), trees)
        if drawn.end == TOO_LONG:
            raise TooLong(self._why_too_long())
        if drawn.end != DONE:
            name = self.model.symbols[drawn.end]
            raise InputError(f"a unary cycle through {name} is almost never left; lower its weights")
        samples = Samples(torch.from_numpy(drawn.tokens), torch.from_numpy(drawn.sizes[:, 0].copy()))
        if not trees:
            return samples
        nodes = iter(drawn.nodes.tolist())
        skeletons = (_skeleton(list(itertools.islice(nodes, size))) for size in drawn.sizes[:, 1].tolist())
        sentences = self.model.decode(samples.tokens, samples.lengths)
        return samples._replace(trees=self.model.trees(skeletons, sentences, Random(f"{seed} {first}")))

    def _why_too_long(self) -> str:
        cap, root = self.request.max_length, self.request.root
        if self.request.attempts > 1 and (shortest := _fewest_words(self.free, root)) > cap:
            return f"the shortest sentence has {shortest:.0f} words; raise the maximum length ({cap})"
        return (
            f"none of {self.request.attempts:,} draws ended within {cap} words; raise the maximum length, "
            "ask for one length, or give more weight to the rules that end a derivation"
        )


@dataclass(eq=False)
class SampleStream(IterableDataset):
    """Batches of `Samples` on the CPU, for `DataLoader(stream, batch_size=None)`.

    Every pass gives the same batches, with any number of workers.
    """

    sampler: Sampler
    batch_size: int
    batches: int | None
    seed: int
    trees: bool

    def __iter__(self) -> Iterator[Samples]:
        worker = get_worker_info()
        first, step = (worker.id, worker.num_workers) if worker else (0, 1)
        for batch in itertools.islice(itertools.count(), first, self.batches, step):
            yield self.sampler.draw(self.batch_size, self.seed, batch * self.batch_size, self.trees)


def draw_seed(generator: torch.Generator | None) -> int:
    return int(torch.randint(2**62, (), generator=generator, device=generator.device if generator else "cpu"))


def _on_host(entry: str, *arguments: Any) -> Any:
    """The sampler has one path, whatever the backend of the charts."""
    return dispatch.run("sampling", entry, Backend(), torch.empty(0, device="cpu"), *arguments)


def _inside(choices: GrammarChoices, given: Sequence[int], goes_on: bool) -> np.ndarray:
    """The chart of the given words. If the sentence goes on, a span that reaches the end covers any more too."""
    model, size = choices.model, len(given)
    tokens = torch.tensor(given, device=model.word_totals.device)
    emissions = torch.where(
        tokens[:, None] == NONE, model.word_totals, model.lexicon.looked_up(tokens.clamp(min=0))
    )
    inside = model.chart_of(emissions[None]).inside[0]
    words = emissions.new_full((size + 1, size + 1, emissions.shape[1]), -inf)
    words.diagonal(1).copy_(emissions.T)
    if goes_on:
        predictor = model.predictor
        inside[size, size] = predictor.totals
        inside[size - 1, size] = predictor.corners.up(predictor.on_symbols(emissions[-1]))
        for start in reversed(range(size - 1)):
            joined = predictor.rules.parents(inside[start, start + 1 : size], inside[start + 1 : size, size])
            inside[start, size] = predictor.corners.up(joined)
    return choices.extended(inside, words).cpu().numpy()


def _with_one_child(states: Tensor, children: Tensor, logs: Tensor) -> _Rows:
    return _Rows(states, children, torch.full_like(children, NONE), logs)


def _joined(parts: Sequence[_Rows]) -> _Rows:
    return _Rows(*map(torch.cat, zip(*parts, strict=True)))


def _skeleton(codes: Sequence[int]) -> SpanTree | None:
    stack: list[SpanTree] = []
    end = sum(code % 3 == 0 for code in codes)
    for code in reversed(codes):
        symbol, count = divmod(code, 3)
        children = tuple([stack.pop() for _ in range(count)])
        end -= not count
        stack.append(SpanTree(symbol, end, children[-1].end if count else end + 1, children))
    return stack[0] if stack else None


def _fewest_words(free: Choices, root: int) -> float:
    states = np.repeat(np.arange(root + 1), np.diff(free.starts[: root + 2]))
    fewest = np.r_[np.full(root + 1, inf), np.ones(len(free.starts) - root - 2), 0]  # NONE is last
    before = np.empty(0)
    while not np.array_equal(before, fewest):
        before = fewest.copy()
        np.minimum.at(fewest, states, before[free.first[: len(states)]] + before[free.second[: len(states)]])
    return fewest[root]
