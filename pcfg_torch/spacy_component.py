"""A spaCy component: ``nlp.add_pipe("pcfg_torch", config={"model": "runs/x"})``. It needs the extra ``spacy``.

A sentence's parse is kept as a JSON record on its first token, with offsets from that token. So it survives whatever
keeps a `Doc`'s user data, and the merging of tokens. The other extensions are views of that record.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc, Span, Token
from spacy.util import minibatch

import pcfg_torch as pt

NAME = "pcfg_torch"
_FILE = "model.safetensors"


@Language.factory(
    NAME,
    default_config={"model": None, "device": "cpu", "confidence": True, "decoder": None, "max_length": None},
)
def make_component(
    nlp: Language,
    name: str,
    model: str | None,
    device: str,
    confidence: bool,
    decoder: str | None,
    max_length: int | None,
) -> "Parser":
    return Parser(model, device, confidence=confidence, decoder=decoder, max_length=max_length)


class Parser:
    """Parses each sentence of a `Doc`. `options` are those of `pt.parse`."""

    def __init__(self, path: str | None, device: str = "cpu", **options: Any) -> None:
        self.path, self.device, self.options = path, device, options
        self._parser: pt.models.Model | None = None

    @property
    def parser(self) -> "pt.models.Model":
        """Loaded on first use, since a saved pipeline has its own copy, and its path may be gone."""
        if self._parser is None:
            if self.path is None:
                raise pt.InputError(f'name a model: nlp.add_pipe("{NAME}", config={{"model": "runs/x"}})')
            self._parser = pt.load(self.path, self.device)
        return self._parser

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], *, batch_size: int = 128) -> Iterator[Doc]:
        """The sentences of `batch_size` documents are batched together, by length."""
        for batch in minibatch(docs, batch_size):
            found = [_sentences(doc) for doc in batch]
            inputs = [self._input(span) for spans in found for span in spans]
            parses = pt.parse(self.parser, inputs, **self.options)
            for doc, spans in zip(batch, found, strict=True):
                _annotate(doc, spans, list(islice(parses, len(spans))))
            next(parses, None)  # At its end it sums up the failures.
            yield from batch

    def _input(self, span: Span) -> "pt.Sentence":
        from pcfg_torch.corpus.tokenizing import known_spelling, treebank_spelling

        tokens, vocabulary = _words(span), getattr(self.parser, "vocabulary", None)
        words = []
        for token in tokens:
            before = span.doc[token.i - 1] if token.i else None
            opens = before is None or bool(before.whitespace_) or before.is_space or before.text in "([{—"
            words.append(known_spelling(token.text, treebank_spelling(token.text, opens), vocabulary))
        tags = None
        if self.parser.settings.reads_tags:
            columns = [[token.tag_ for token in tokens], [token.pos_ for token in tokens]]
            tags = max(columns, key=lambda column: sum(tag in (vocabulary or ()) for tag in column))
            if not all(tags):
                raise pt.InputError(
                    f"this model parses tags, and the text has none; put a tagger before {NAME}"
                )
        starts = [token.idx - span.start_char for token in tokens]
        return pt.Sentence(
            words, tags, offsets=[(at, at + len(t)) for at, t in zip(starts, tokens, strict=True)]
        )

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        pt.save(self.parser, Path(path, _FILE))

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> Self:
        self._parser = pt.load(Path(path, _FILE), self.device)
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.to_disk(folder)
            return Path(folder, _FILE).read_bytes()

    def from_bytes(self, content: bytes, *, exclude: Iterable[str] = ()) -> Self:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, _FILE).write_bytes(content)
            return self.from_disk(folder)


def _words(span: Span) -> list[Token]:
    return [token for token in span if not token.is_space]


def _sentences(doc: Doc) -> list[Span]:
    """Those that have words. A `Doc` with no boundaries gets them here."""
    from pcfg_torch.corpus.splitting import sentence_spans

    if not doc.has_annotation("SENT_START"):
        starts = {start for start, _ in islice(sentence_spans(doc.text), 1, None)}
        column = [[1 if token.idx in starts or not token.i else -1] for token in doc]
        doc.from_array(["SENT_START"], _unsigned(column))
    return [span for span in doc.sents if _words(span)] if len(doc) else []


def _annotate(doc: Doc, spans: Sequence[Span], parses: Sequence["pt.Sentence"]) -> None:
    from pcfg_torch.corpus.punctuation import UNIVERSAL_TAGS

    for token in doc:  # what an earlier run left
        doc.user_data.pop(_key(token), None)
    universal = UNIVERSAL_TAGS.split()
    arcs = [(0, "ROOT")] * len(doc)  # the way to each token's head, and its relation
    for span, parse in zip(spans, parses, strict=True):
        doc.user_data[_key(span[0])] = pt.corpus.format_sentence(parse, "json")
        tokens = [_cover(span[0], *place)[0] for place in parse.offsets or ()]
        for token, tag in zip(tokens, parse.tags or (), strict=False):
            if tag in universal and tag != "CONJ":  # spaCy's scheme has only CCONJ
                token.pos_ = token.pos_ or tag
            token.tag_ = token.tag_ or tag
        if parse.heads:
            arcs[span.start : span.end] = _arcs(span, tokens, parse.heads, parse.relations)
    if any(parse.heads for parse in parses):
        doc.from_array(["HEAD", "DEP"], _unsigned([head, doc.vocab.strings.add(name)] for head, name in arcs))


def _unsigned(rows: Iterable[Sequence[int]]) -> Any:
    """As `Doc.from_array` wants numbers. Setting them token by token takes quadratic time."""
    return np.array([[value % 2**64 for value in row] for row in rows], dtype=np.uint64)


def _arcs(
    span: Span, tokens: Sequence[Token], heads: Sequence[int], relations: Sequence[str] | None
) -> Iterator[tuple[int, str]]:
    """Where a model divides a token, its highest piece speaks for it. White space hangs from the word before it."""
    found: dict[int, tuple[int, str]] = {}
    level = {0}
    while level := {word for word, head in enumerate(heads, 1) if head in level}:
        for word in sorted(level):
            head, place = heads[word - 1], tokens[word - 1].i
            relation = relations[word - 1] if relations else "dep"
            found.setdefault(place, (tokens[head - 1].i - place, relation) if head else (0, "ROOT"))
    last = tokens[0].i
    for token in span:
        last = token.i if token.i in found else last
        yield found.get(token.i, (last - token.i, "dep"))


def _key(token: Token) -> Any:
    """As spaCy keys a token's extension, so that it moves the record when it joins or cuts documents."""
    return "._.", "pcfg_record", token.idx, None


def _cover(first: Token, start: int, end: int, label: str = "") -> Span:
    """The tokens that hold some characters, counted from a sentence's first token."""
    span = first.doc.char_span(first.idx + start, first.idx + end, label, alignment_mode="expand")
    if span is None:
        raise ValueError("this Doc holds only a part of the sentence that was parsed; parse it again")
    return span


@lru_cache(maxsize=256)
def _decoded(record: str) -> "pt.Sentence":
    from pcfg_torch.corpus.formats.file import File
    from pcfg_torch.corpus.formats.json_trees import read_json

    if isinstance(found := next(read_json(File("a Doc", [record]))), Exception):
        raise found
    return found


def _parses(span: Span) -> Iterator[tuple[Token, "pt.Sentence"]]:
    """Each parse that may overlap a span, with its first token."""
    doc = span.doc
    if len(span):
        start = next((i for i in range(span.start, 0, -1) if _key(doc[i]) in doc.user_data), 0)
        for token in doc[start : span.end]:
            if record := doc.user_data.get(_key(token)):
                yield token, _decoded(record)


def _parse(span: Span) -> "pt.Sentence | None":
    """The parse of the sentence that holds a span's words, with offsets in the `Doc`'s text."""
    if words := _words(span):
        for first, parse in _parses(span.doc[words[0].i : words[0].i + 1]):
            offsets = [(first.idx + start, first.idx + end) for start, end in parse.offsets or ()]
            if words[-1].idx < offsets[-1][1]:
                return replace(parse, offsets=offsets)
    return None


def _phrases(span: Span) -> Iterator[tuple[Span, "pt.Tree", float | None]]:
    """The phrases within a span, parents first."""
    for first, parse in _parses(span):
        if parse.tree is None or parse.offsets is None:
            continue
        nodes = (node for node in parse.tree.subtrees() if not node.is_preterminal)
        brackets = parse.confidence.brackets if parse.confidence else ()
        for index, (node, (label, start, end)) in enumerate(zip(nodes, parse.tree.spans(), strict=True)):
            if start < end:
                own = _cover(first, parse.offsets[start][0], parse.offsets[end - 1][1], label)
                if span.start <= own.start and own.end <= span.end:
                    yield own, node, brackets[index].probability if brackets else None


def _phrase(span: Span) -> tuple["pt.Tree | None", float | None]:
    """The top phrase over just a span's words; or in a unary chain, the one with the span's label."""
    words = _words(span)
    same = [each for each in _phrases(span) if (each[0].start, each[0].end) == (words[0].i, words[-1].i + 1)]
    same = [each for each in same if each[0].label == span.label] or same
    return same[0][1:] if same else (None, None)


def _constituents(whole: Doc | Span) -> list[Span]:
    return [span for span, _, _ in _phrases(whole[:])]


def _posterior(span: Span) -> float | None:
    return parse.confidence.posterior if (parse := _parse(span)) and parse.confidence else None


def _head_probability(token: Token) -> float | None:
    parse = _parse(token.doc[token.i : token.i + 1])
    if not (parse and parse.confidence and parse.confidence.arcs):
        return None
    pairs = zip(parse.offsets or (), parse.confidence.arcs, strict=True)
    return next((sure for place, sure in pairs if place == (token.idx, token.idx + len(token))), None)


Token.set_extension("pcfg_record", default=None, force=True)
Token.set_extension("pcfg_head_probability", getter=_head_probability, force=True)
Span.set_extension("pcfg_parse", getter=_parse, force=True)
Span.set_extension("pcfg_posterior", getter=_posterior, force=True)
Span.set_extension("pcfg_tree", getter=lambda span: _phrase(span)[0], force=True)
Span.set_extension("pcfg_probability", getter=lambda span: _phrase(span)[1], force=True)
Span.set_extension("pcfg_constituents", getter=_constituents, force=True)
Doc.set_extension("pcfg_constituents", getter=_constituents, force=True)
