"""Annotating raw text with other models: by their marginals for a CRF, and otherwise by their parses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import torch
from torch import Tensor

from pcfg_torch.chart import DependencyChart, SpanChart
from pcfg_torch.chart.span_tree import NO_PHRASE
from pcfg_torch.corpus import Sentence
from pcfg_torch.corpus.cleaning import clean_words
from pcfg_torch.corpus.known import Known
from pcfg_torch.errors import InputError
from pcfg_torch.inference import choose_decoder, visible
from pcfg_torch.kernels.budget import Footprint, batches
from pcfg_torch.models import Model
from pcfg_torch.models.grammar_model import GrammarModel
from pcfg_torch.models.neural import DependencyCRF, TreeCRF

_FAINT = 1e-3  # A label that is nowhere likelier than this in a sentence counts only as some phrase.


@dataclass(frozen=True)
class Teacher:
    """`gives` narrows it to "brackets", without labels, or to "heads".

    `used` are the kinds of annotation that it took from the student's corpus.
    """

    model: Model
    gives: str | None = None
    used: Sequence[str] = ()

    def has(self, output: str) -> bool:
        return output in self.model.outputs and self.gives in (None, {"tree": "brackets"}.get(output, output))

    @property
    def is_supervised(self) -> bool:
        """Whether its labels mean something."""
        return self.gives is None and (
            bool(self.model.settings.supervision) or isinstance(self.model, GrammarModel)
        )

    def view(self, sentence: Sentence, tags: bool) -> Sentence:
        """The student's words, spelt as this model was trained to read them."""
        source = sentence.original or sentence
        cleaned = clean_words(source, self.model.cleaning, sentence.kept or range(len(source)))
        shown = visible(cleaned, ["tags"] * (tags or self.model.settings.reads_tags))
        return replace(shown, known=sentence.known)


class Teachers:
    """Several teachers stand for their mixture: their marginals are averaged, and they parse batches in turn.

    Args:
        soft: a CRF learns from marginals wherever the teachers have them for its parts.
    """

    def __init__(self, teachers: Sequence[Teacher], student: type[Model], soft: bool) -> None:
        heads = "heads" in student.outputs and not student.whole_trees_only
        self.of_phrases = [each for each in teachers if "tree" in student.outputs and each.has("tree")]
        self.of_heads = [each for each in teachers if heads and each.has("heads")]
        for each in teachers:
            if each not in (*self.of_phrases, *self.of_heads) and not (
                student.outputs == ("tags",) == each.model.outputs
            ):
                raise InputError(
                    f"a teacher that gives {each.gives or each.model.outputs[0]} has nothing for this model"
                )
        self.teachers, self.student, self._turns = teachers, student, count()
        self.labelled = all(each.is_supervised for each in teachers)
        if student.whole_trees_only and not self.labelled:
            raise InputError(
                "this model learns only from labelled trees, so its teachers must be supervised parsers"
            )
        of_a_kind = all(isinstance(each.model, TreeCRF) for each in teachers)
        binary = not any(
            each.model.settings.supervision or isinstance(each.model, GrammarModel) for each in teachers
        )
        has_marginals = issubclass(student, DependencyCRF) or (
            issubclass(student, TreeCRF) and (binary or (of_a_kind and self.labelled))
        )
        self.soft = soft and has_marginals

    def annotate(
        self, pairs: Sequence[tuple[Sentence, Sentence]], advance: Callable[[], None]
    ) -> list[Sentence | None]:
        """From pairs of a sentence as it was read and as the student sees it; None where there is no parse."""
        models = [each.model for each in self.teachers]
        footprint = Footprint(*map(max, zip(*(each.footprint() for each in models), strict=True)))
        footprint = footprint._replace(
            headed_span=max(footprint.headed_span, 8 * bool(self.of_heads and self.of_phrases))
        )
        lengths = [len(shown) for _, shown in pairs]
        longest = min(each.max_length for each in models)
        fitting = [index for index, length in enumerate(lengths) if length <= longest]
        found: list[Sentence | None] = [None] * len(pairs)
        for group in batches([lengths[index] for index in fitting], footprint, models[0].device):
            batch = [pairs[fitting[index]] for index in group]
            with torch.no_grad():
                for index, each in zip(group, self._annotated(batch), strict=True):
                    found[fitting[index]] = each
                    advance()
        return found

    def _annotated(self, pairs: Sequence[tuple[Sentence, Sentence]]) -> list[Sentence | None]:
        shown = [each for _, each in pairs]
        views = {
            id(teacher): [
                teacher.view(replace(read, known=own.known), own.tags is not None) for read, own in pairs
            ]
            for teacher in self.teachers
        }
        if self.labelled:
            teacher = self.teachers[next(self._turns) % len(self.teachers)]
            parses = teacher.model.parse(views[id(teacher)], choose_decoder(teacher.model, None))
            found = [parse and _with_parse(each, parse) for each, parse in zip(shown, parses, strict=True)]
            if not self.soft:
                return found
        spans = [_span_tables(each, views[id(each)], self.labelled) for each in self.of_phrases]
        by_arc = [each.model.arc_marginals(views[id(each)]) for each in self.of_heads]
        arcs = _mean(by_arc, len(by_arc)) if by_arc else None
        labels = dict.fromkeys(label for own in spans for label in own)
        tables = {label: _mean([own[label] for own in spans if label in own], len(spans)) for label in labels}
        if not self.soft:
            return self._decoded(shown, tables.get(None), arcs)
        known = [_soft(tables, arcs, row, len(each)) for row, each in enumerate(shown)]
        return [
            None if each is None or own is None else replace(each, tree=None, heads=None, known=own)
            for each, own in zip(found if self.labelled else shown, known, strict=True)
        ]

    def _decoded(
        self, sentences: Sequence[Sentence], spans: Tensor | None, arcs: Tensor | None
    ) -> list[Sentence | None]:
        """The structure with the most expected brackets and arcs together, so that the two agree."""
        lengths = list(map(len, sentences))
        if arcs is not None:
            order = "right_first" if spans is None else "interleaved"
            trees: list = DependencyChart(arcs, arcs.diagonal(0, 1, 2), lengths, spans, order=order).viterbi()  # type: ignore[arg-type]
        elif spans is not None:
            trees = SpanChart(spans, lengths).viterbi()
        found: list[Sentence | None] = []
        for row, (each, tree) in enumerate(zip(sentences, trees, strict=True)):
            nodes = () if spans is None else tree.nodes()
            brackets = [(None, node.start, node.end) for node in nodes if node.children]
            whole = spans is not None and bool(self.student.discriminative)
            known = Known(brackets, () if arcs is None else tree.heads(), whole)
            parsed = len(each) == 1 or all(table[row].any() for table in (spans, arcs) if table is not None)
            found.append(replace(each, known=known) if parsed else None)
        return found


def _with_parse(sentence: Sentence, parse: Sentence) -> Sentence:
    tags = parse.tags or (parse.tree.tags() if parse.tree else None)
    return replace(
        sentence, tree=parse.tree, heads=parse.heads, relations=parse.relations, tags=tags, known=None
    )


def _mean(tables: Sequence[Tensor], count: int) -> Tensor:
    return torch.stack([each.float().cpu() for each in tables]).sum(0) / count


def _span_tables(teacher: Teacher, sentences: Sequence[Sentence], labelled: bool) -> dict[str | None, Tensor]:
    """By a tree CRF's labels, or under None those of any phrase."""
    model = teacher.model
    if labelled and isinstance(model, TreeCRF):
        ((_, chart),) = model.charts(sentences)
        return dict(zip(model.labels, chart.labelled_marginals.unbind(-1), strict=True))
    marginals = model.span_marginals(sentences)
    places = torch.arange(marginals.shape[1] - 1, device=marginals.device)
    words = (places < torch.tensor(list(map(len, sentences)), device=marginals.device)[:, None]).to(marginals)
    return {None: marginals.triu(2), NO_PHRASE: words.diag_embed(1)}


def _soft(tables: dict[str | None, Tensor], arcs: Tensor | None, row: int, length: int) -> Known | None:
    """None unless every teacher has a parse, since the marginals must be those of a distribution."""
    own: dict[str | None, Tensor] = {}
    for label, table in tables.items():
        table = table[row, : length + 1, : length + 1]
        key = label if label == NO_PHRASE or table.max() > _FAINT else None
        own[key] = own.get(key, 0) + table
    heads = None if arcs is None else arcs[row, :length, :length].clone()
    total = sum(float(table.sum()) for table in (own.values() if heads is None else [heads]))
    is_full = abs(total - (2 * length - 1 if own else length)) < 1e-3 * length
    return Known(span_marginals=own or None, arc_marginals=heads) if is_full else None
