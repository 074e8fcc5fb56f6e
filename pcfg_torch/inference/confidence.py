"""How sure a model is: of each bracket and arc of its parse, of the whole, and over all parses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torch import Tensor

from pcfg_torch.base_model import Model
from pcfg_torch.chart import BaseChart, HeadedChart, SpanChart
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.confidence import Bracket, Confidence
from pcfg_torch.corpus.known import Known
from pcfg_torch.errors import InputError
from pcfg_torch.models.ensemble import Ensemble


def with_confidence(
    model: Model, sentences: Sequence[Sentence], parses: Sequence[Sentence | None]
) -> list[Sentence | None]:
    found = list(parses)
    pairs = [(row, parse) for row, parse in enumerate(parses) if parse is not None and parse.words]
    if not pairs:
        return found
    inputs, outputs = [sentences[row] for row, _ in pairs], [parse for _, parse in pairs]
    tables = _tables(model, inputs) if "tree" in model.outputs else {}
    arcs = model.arc_marginals(inputs).cpu() if "heads" in model.outputs else None
    for place, ((row, parse), posterior) in enumerate(
        zip(pairs, _posteriors(model, inputs, outputs), strict=True)
    ):
        brackets = [
            Bracket(label, start, end, _probability(tables.get(label, tables.get(None))[place, start, end]))  # type: ignore[index]
            for label, start, end in (parse.tree.spans() if parse.tree else ())
            if start < end and (label in tables or None in tables)
        ]
        heads = [head - 1 if head else word for word, head in enumerate(parse.heads or ())]
        of_arcs = () if arcs is None else map(_probability, arcs[place, heads, range(len(heads))])
        found[row] = replace(parse, confidence=Confidence(posterior, tuple(brackets), tuple(of_arcs)))
    return found


def _probability(value: Tensor) -> float:
    return min(1.0, max(0.0, value.item()))


def _tables(model: Model, sentences: Sequence[Sentence]) -> Mapping[str | None, Tensor]:
    """By label; or under None, if the labels are no choice of the model's, those of the spans."""
    try:
        return {label: table.cpu() for label, table in model.labelled_marginals(sentences).items()}
    except InputError:
        return {None: model.span_marginals(sentences).cpu()}


def _posteriors(model: Model, sentences: Sequence[Sentence], parses: Sequence[Sentence]) -> list[float]:
    """The share of the derivations that agree with the whole parse."""
    if isinstance(model, Ensemble):
        each = [_shares(member, sentences, parses, labelled=False) for member in model.members]
        return [sum(shares) / len(shares) for shares in zip(*each, strict=True)]
    return _shares(model, sentences, parses, labelled=True)


def _shares(
    model: Model, sentences: Sequence[Sentence], parses: Sequence[Sentence], labelled: bool
) -> list[float]:
    shares = [0.0] * len(sentences)
    for rows, chart in model.charts(sentences):
        wholes = [replace(sentences[row], known=_whole(parses[row], chart, labelled)) for row in rows]
        logs = model.agreeing(chart, wholes).log_partition64 - chart.log_partition64
        for row, share in zip(rows, logs.exp().nan_to_num(0.0), strict=True):
            shares[row] = _probability(share)
    return shares


def _whole(parse: Sentence, chart: BaseChart, labelled: bool) -> Known:
    if parse.tree is None and parse.heads is None:
        return Known.of_tags(parse.tags)
    known = Known()
    if parse.tree is not None:
        has_tags = not isinstance(chart, SpanChart)
        known = Known.of_whole(parse.tree, has_tags) if labelled else Known.of_brackets(parse.tree)
    chooses_heads = hasattr(type(chart), "arc_marginals") and not isinstance(chart, HeadedChart)
    return known._replace(heads=parse.heads) if parse.heads and chooses_heads else known


def entropies(model: Model, sentences: Sequence[Sentence]) -> list[float | None]:
    """Of the derivations; None with no parse."""
    found: list[float | None] = [None if each.words else 0.0 for each in sentences]
    places = [row for row, each in enumerate(sentences) if each.words]
    for rows, chart in model.charts([sentences[row] for row in places]):
        for row, value, total in zip(rows, chart.entropy.tolist(), chart.log_partition.tolist(), strict=True):
            found[places[row]] = value if total > -math.inf else None
    return found
