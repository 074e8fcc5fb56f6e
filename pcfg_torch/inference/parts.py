"""The parts of each family of model that have names: rules, dependencies, spans and tags.

A part gives its probabilities and a batch's expected counts in tensors of one shape, so one routine names both.
"""

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import torch
from torch import Tensor, nn

from pcfg_torch.base_model import Model
from pcfg_torch.chart import BaseChart, Chart
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.hidden_tags import own_word
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import Rule, Word
from pcfg_torch.inference.naming import Row, named, phrase_rules, spelt, spliced
from pcfg_torch.models.ccm.loglinear import LogLinearTable
from pcfg_torch.models.ccm.model import SpanModel
from pcfg_torch.models.ccm.span_events import EMPTY
from pcfg_torch.models.dmv import DependencyModel
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.hmm import HMM
from pcfg_torch.rules import LowRankRules, SimpleRules

Tensors = Mapping[str, Tensor]
Tables = Iterator[tuple[str, tuple[str, ...], list[Row]]]  # name, columns but the last, rows

_SIDES, _VALENCES, _ROLES = ("left", "right"), ("first", "later"), ("distituent", "constituent")


class Part:
    def __init__(self, model: Any) -> None:
        self.model = model

    def log_probabilities(self) -> Tensors:
        """Empty for rules, which `Model.export` gives."""
        return {}

    def counts(self, sentences: Sequence[Sentence], chart: BaseChart[Any]) -> Tensors:
        raise NotImplementedError

    def tables(self, values: Tensors, top: int | None) -> Tables:
        raise NotImplementedError

    def _gradients(self, sentences: Sequence[Sentence], log_weights: Tensors) -> Tensors:
        """Counts of what the model gets by calling its members of these names."""
        view = copy.copy(self.model)
        with torch.inference_mode(False), torch.enable_grad():
            leaves = {name: each.detach().clone().requires_grad_() for name, each in log_weights.items()}
            for name, leaf in leaves.items():
                if isinstance(member := getattr(view, name), nn.Module):
                    vars(view)[name] = table = copy.copy(member)
                    vars(table)["forward"] = leaf.clone
                else:
                    vars(view)[name] = leaf.clone
            scores = view.score(sentences)
            found = torch.autograd.grad(scores[scores.isfinite()].sum(), list(leaves.values()))
        return dict(zip(leaves, found, strict=True))


class WrittenRules(Part):
    def counts(self, sentences: Sequence[Sentence], chart: BaseChart[Any]) -> Tensors:
        return self._gradients(sentences, {"log_weights": self.model.log_weights()})

    def tables(self, values: Tensors, top: int | None) -> Tables:
        rows = named(values["log_weights"].clamp(min=0), self.model.binarized.rules, top=None)
        yield "rules", ("parent", "children"), spelt(Rule(r.parent, r.children, count) for r, count in rows)


class ChartRules(Part):
    """Those of any model whose chart is a `Chart`, and whose batch has the numbers of its vocabulary."""

    def counts(self, sentences: Sequence[Sentence], chart: BaseChart[Any]) -> Tensors:
        tokens = getattr(self.model.encode(sentences), "tokens", None)
        if not (isinstance(chart, Chart) and chart.rules.AXES and self.model.vocabulary) or tokens is None:
            name = type(self.model).__name__
            raise InputError(f"{name} has no named rules to count; PCFGs, DMVs, CCMs and HMMs have")
        self.rules, found = chart.rules, chart.expected_counts()
        shared = {
            name: found[name].sum(0) if found[name].dim() > axes else found[name]
            for name, axes in chart.rules.AXES.items()
            if name in found
        }
        shape = len(self.model.vocabulary), found["emissions"].shape[-1]
        return shared | {"words": _summed(found["emissions"], shape, tokens).T}

    def tables(self, values: Tensors, top: int | None) -> Tables:
        model, rules = self.model, self.rules
        names = list(itertools.islice(model.symbols(), rules.num_symbols))
        found = list(phrase_rules(rules, values, names, top and max(top, 2)))
        words = named(values["words"], names[-len(values["words"]) :], model.vocabulary.tokens, top=top)
        found += [Rule(tag, (Word(word),), n) for tag, word, n in words if not own_word(unquote(tag))]
        found = spliced(found, lambda name: not model.labels_of(name))
        found.sort(key=lambda rule: -rule.weight)  # A large grammar's symbols are mostly all but unused.
        yield "rules", ("parent", "children"), spelt(found)
        if isinstance(rules, SimpleRules):
            sides = torch.stack([values["left"], values["right"]], 1)
            yield "children", ("parent", "side", "child"), named(sides, names, _SIDES, names, top=top)
        elif isinstance(rules, LowRankRules):
            ranks = [f"R{rank}" for rank in range(values["parent"].shape[1])]
            sides = torch.stack([values["left"].T, values["right"].T], 1)
            yield "ranks", ("parent", "rank"), named(values["parent"], names, ranks, top=top)
            yield "children", ("rank", "side", "child"), named(sides, ranks, _SIDES, names, top=top)


class Dependencies(Part):
    """A neural model's entries are tags, then words with their tags, and its attachments have a valence."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.names = [*model.vocabulary, *(f"{word}/{tag}" for word, tag in getattr(model, "pairs", ()))]

    def log_probabilities(self) -> Tensors:
        if own := getattr(self.model, "dependencies", None):
            return {"roots": own.root(), "attachments": own.attach(), "stops": own.valence()}
        attach, valence = self.model.tables(torch.arange(len(self.names), device=self.model.device))
        return {"roots": self.model.root(), "attachments": attach, "stops": valence}

    def counts(self, sentences: Sequence[Sentence], chart: BaseChart[Any]) -> Tensors:
        batch, found, size = self.model.encode(sentences), chart.expected_counts(), len(self.names)
        tags = getattr(batch, "entries", batch.tokens)
        places = torch.arange(tags.shape[1], device=tags.device)
        index = tags[:, :, None], (places > places[:, None]).long(), tags[:, None]
        arcs = _summed(found["arcs"], (size, 2, size, *found["arcs"].shape[3:]), *index)
        return {
            "roots": _summed(found["root"], (size,), tags),
            "attachments": arcs.movedim(2, -1),
            "stops": _summed(torch.stack([found["stop"], found["go"]], -1), (size, 2, 2, 2), tags),
        }

    def tables(self, values: Tensors, top: int | None) -> Tables:
        given, axes = ("head", "side", "valence"), (self.names, _SIDES, _VALENCES)
        count = values["attachments"].dim() - 1
        attachments = named(values["attachments"], *axes[:count], self.names, top=top)
        yield "roots", ("head",), named(values["roots"], self.names, top=top)
        yield "attachments", (*given[:count], "dependent"), attachments
        yield "stops", (*given, "decision"), named(values["stops"], *axes, ("stop", "go"), top=None)


class Spans(Part):
    def log_probabilities(self) -> Tensors:
        def whole(table: Any) -> Tensor:
            if not isinstance(table, LogLinearTable):
                return table()
            logs = table(torch.arange(len(table.pairs), device=table.pairs.device), table.pairs)
            return logs.index_fill(1, table.pairs.new_zeros(1), -torch.inf)  # It sums to 1 over seen events.

        return {"yields": whole(self.model.yields), "contexts": whole(self.model.contexts)}

    def counts(self, sentences: Sequence[Sentence], chart: BaseChart[Any]) -> Tensors:
        batch, events = self.model.encode(sentences), self.model.events
        chances = chart.span_marginals.clamp(0, 1)
        parsed = chart.log_partition.isfinite()[:, None, None]
        roles = torch.stack([((1 - chances) * parsed).triu(2), chances], -1)
        roles[..., 0].diagonal(0, 1, 2).copy_(parsed[:, 0])  # An empty span is a distituent; a word never is.
        return {
            "yields": _summed(roles[batch.spans], (len(events.yield_keys), 2), batch.yields).T,
            "contexts": _summed(roles[batch.spans], (len(events.context_keys), 2), batch.contexts).T,
        }

    def tables(self, values: Tensors, top: int | None) -> Tables:
        """Yields go by width, since single tags, which are always constituents, would fill any list."""
        events, tags = self.model.events, self.model.vocabulary.tokens
        keys, size = events.yield_keys.tolist(), events.tags

        def tags_of(number: int) -> list[str]:
            found = []
            while number > EMPTY:
                number, last = divmod(keys[number], size)
                found.append(tags[last])
            return found[::-1]

        rows, first, end = [], EMPTY, EMPTY + 1
        while first < end:
            for role, number, value in named(
                values["yields"][:, first:end], _ROLES, range(first, end), top=top
            ):
                rows.append((role, len(found := tags_of(number)), " ".join(found) or "ε", value))
            first, end = end, int(torch.searchsorted(events.yield_keys, end * size))
        unseen = [(role, "any", "<unseen>", n) for role, n in named(values["yields"][:, 0], _ROLES, top=None)]
        yield "yields", ("role", "width", "yield"), sorted(rows + unseen, key=lambda row: row[0])
        pairs = (divmod(key, size + 1) for key in events.context_keys[1:].tolist())
        lefts, rights = [*tags, "<s>"], [*tags, "</s>"]
        names = ["<unseen>", *(f"{lefts[left]} _ {rights[right]}" for left, right in pairs)]
        yield "contexts", ("role", "context"), sorted(named(values["contexts"], _ROLES, names, top=top))


class Tags(Part):
    def log_probabilities(self) -> Tensors:
        return {"transitions": self.model.transitions(), "emissions": self.model.emissions()}

    def counts(self, sentences: Sequence[Sentence], chart: BaseChart[Any]) -> Tensors:
        return self._gradients(sentences, self.log_probabilities())

    def tables(self, values: Tensors, top: int | None) -> Tables:
        tags, order = self.model.vocabulary.tokens, self.model.settings.order
        histories = [" ".join(each) for each in itertools.product([*tags, "<s>"], repeat=order)]
        moves = named(values["transitions"].flatten(0, -2), histories, [*tags, "</s>"], top=top)
        yield "transitions", ("history", "tag"), moves
        yield (
            "emissions",
            ("tag", "word"),
            named(values["emissions"], tags, self.model.terminals.names, top=top),
        )


def parts_of(model: Model) -> list[Part]:
    kinds: list[tuple[type, type[Part]]] = [(GrammarModel, WrittenRules), (SpanModel, Spans), (HMM, Tags)]
    found = [part(model) for kind, part in kinds if isinstance(model, kind)]
    if isinstance(model, DependencyModel) and (
        hasattr(model, "dependencies") or hasattr(model, "entry_tags")
    ):
        found.insert(0, Dependencies(model))
    return found or [ChartRules(model)]


def _summed(values: Tensor, shape: Sequence[int], *index: Tensor) -> Tensor:
    return values.new_zeros(tuple(shape)).index_put_(index, values, accumulate=True)
