"""What a model has learned, by name: what it is like, its probabilities, and their expected counts in a text."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.base_model import Model
from pcfg_torch.chart.cky.labelling import NumberedSymbols
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.vocabulary import UNKNOWN
from pcfg_torch.drawing.listings import Listing, Listings
from pcfg_torch.errors import InputError
from pcfg_torch.grammars.grammar import Rule, Word
from pcfg_torch.inference import _WINDOW, SentenceLike, _cleaned
from pcfg_torch.inference.naming import largest, phrase_rules, spelt, whole_rules
from pcfg_torch.inference.parts import Tables, parts_of
from pcfg_torch.inference.runner import Failures, Runner
from pcfg_torch.language.inspection import Inspection, inspect_grammar, inspect_language_model
from pcfg_torch.language.model import GrammarLanguageModel, LanguageModel
from pcfg_torch.models.dmv import DependencyModel
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.hmm import HMM
from pcfg_torch.models.treebank.parser import TreebankParser
from pcfg_torch.storage.kinds import kind_of

_log = logging.getLogger(__name__)


def inspect(model: Model, top: int | None = 5) -> Inspection:
    """Any model's kind, sizes and labels, and its `tables` of probabilities: the `top` of each distribution, or all.

    For a PCFG, also whether it is tight, what to expect of its sentences, and its useless symbols.
    """
    _check(top)
    with torch.no_grad():
        try:
            # A grammar file has something to say even where its sums diverge, and it is no language model.
            language = None if isinstance(model, GrammarModel) else model.language_model()
        except InputError:
            language = None
        tables = _probabilities(model, language, top) if top != 0 else Listings()
    if isinstance(model, GrammarModel) or isinstance(language, GrammarLanguageModel):
        found = inspect_grammar(model.export())
    elif language is not None:
        found = inspect_language_model(language)
    else:
        reader = model.lexicon if isinstance(model, TreebankParser) else model
        words = getattr(reader, "terminals", None) or model.vocabulary
        found = Inspection(words=None if words is None else len(words))
    return replace(
        found,
        kind=kind_of(type(model)),
        parameters=sum(each.numel() for each in model.parameters()),
        settings=model.settings.model_dump(mode="json", exclude_none=True),
        labels=_labels(model),
        unreachable=[name for name in found.unreachable if model.labels_of(name)],
        unproductive=[name for name in found.unproductive if model.labels_of(name)],
        tables=tables,
    )


def expected_counts(
    model: Model,
    sentences: Iterable[SentenceLike],
    top: int | None = None,
    *,
    given_tags: bool = False,
    max_length: int | None = None,
    failures: Failures | None = None,
) -> Listings:
    """How often the model expects each of its rules, attachments and the like in these sentences' parses.

    Each table has all counts above 0, or the `top` of each distribution. A sentence that has no parse, or is too
    long, adds nothing and gets a warning. The other arguments are those of `parse`.
    """
    _check(top)
    parts, failures = parts_of(model), failures or Failures()
    totals: list[dict[str, Tensor]] = [{} for _ in parts]

    def count(batch: Sequence[Sentence]) -> list[bool | None]:
        charts: list[tuple[Sequence[int], Any]]
        if isinstance(model, GrammarModel):  # Its empty sentences have no chart.
            scores, charts = model.score(batch), [(range(len(batch)), None)]
        else:
            charts = list(model.charts(batch))
            order = torch.tensor([row for rows, _ in charts for row in rows]).argsort()
            scores = torch.cat([chart.log_partition for _, chart in charts])[order]
        found = [
            (total, part.counts([batch[row] for row in rows], chart))
            for rows, chart in charts
            for part, total in zip(parts, totals, strict=True)
        ]
        for total, counts in found:  # Only now, as a batch that runs out of memory is tried again.
            total.update({name: each.double() + total.get(name, 0) for name, each in counts.items()})
        return [parsed or None for parsed in scores.isfinite().tolist()]

    runner = Runner(model, given_tags, max_length, _WINDOW, failures)
    for _ in runner.stream(_cleaned(model, sentences), count):
        pass
    if lost := failures.no_parse + failures.too_long:
        _log.warning("%s", f"{lost:,} of {failures.sentences:,} sentences add nothing to the counts")
    pairs = zip(parts, totals, strict=True)
    return _listed((each for part, total in pairs if total for each in part.tables(total, top)), "count", top)


def _check(top: int | None) -> None:
    if top is not None and top < 0:
        raise InputError(f"top must be 0 or more, or None for all, not {top}")


def _listed(tables: Tables, number: str, top: int | None) -> Listings:
    return Listings({name: Listing((*columns, number), largest(rows, top)) for name, columns, rows in tables})


def _probabilities(model: Model, language: LanguageModel | None, top: int | None) -> Listings:
    found = Listings()
    for part in parts_of(model):
        if values := {name: logs.exp() for name, logs in part.log_probabilities().items()}:
            found |= _listed(part.tables(values, top), "probability", top)
    try:
        grammar = model.export(top or 1)
    except InputError:
        return found
    rules = (grammar if top else model.export()).rules
    if language is not None and not isinstance(language, GrammarLanguageModel):
        rules = _without_helpers(model, language, rules, top)
    number = (
        "weight" if isinstance(model, GrammarModel) and not model.scores_are_probabilities else "probability"
    )
    found["rules"] = Listing(("parent", "children", number), largest(spelt(rules), top))
    return found


def _without_helpers(
    model: Model, language: LanguageModel, exported: Sequence[Rule], top: int | None
) -> tuple[Rule, ...]:
    if not (hidden := {name for name in language.symbols if not model.labels_of(name)}):
        return tuple(exported)
    weights = {name: logs.double().exp() for name, logs in language.rules.weights.items()}
    phrases = list(phrase_rules(language.rules, weights, language.symbols, None))
    parents = {rule.parent for rule in phrases}
    helpers: set[str | Word] = {*(hidden & parents)}
    whole = defaultdict(list)
    for rule in itertools.chain(
        whole_rules(phrases, helpers, top), (each for each in exported if each.parent not in parents)
    ):
        whole[rule.parent].append(rule)
    return tuple(rule for name in dict.fromkeys(each.parent for each in exported) for rule in whole[name])


def _labels(model: Model) -> list[str]:
    """Of its trees, or else of its relations or tags."""
    if isinstance(model, DependencyModel | HMM):
        return list(model.vocabulary)
    if not isinstance(symbols := model.symbols(), NumberedSymbols):
        return list(dict.fromkeys(label for symbol in symbols for label in model.labels_of(symbol)))
    own = getattr(model, "relations", None) or getattr(model, "labels", None)
    return (
        [each for each in own if isinstance(each, str) and each != UNKNOWN]
        if isinstance(own, Iterable)
        else []
    )
