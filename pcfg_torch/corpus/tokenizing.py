"""Raw text into sentences and words that know their places in it, and telling when text needs that."""

import logging
import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate, islice, pairwise
from typing import Any, Literal, Self, TypeVar

from pcfg_torch.corpus.escapes import SPACE
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.splitting import sentence_ends, sentence_spans
from pcfg_torch.corpus.tree import Tree

Item = TypeVar("Item")
Span = tuple[int, int]
Tokenizer = Literal["words", "characters"]

_log = logging.getLogger(__name__)

_PENN_QUOTES = str.maketrans({"“": "``", "”": "''", "’": "'", "‘": "`"})
_INNER_SPACES = dict.fromkeys(map(ord, " \u00a0\u2009\u202f"), "_")  # these stay in their words, as in 10 000
_LOW_QUOTES = re.compile("„([^„“]*+)“")
_OTHER_MARKS = re.compile("[…。！？，、।॥؟،]")  # which NLTK leaves on their words
_unbroken = re.compile(r"(?:[^\s\ufeff]|(?<=\d)[\u00a0\u2009\u202f](?=\d))++").finditer
_SENTENCES_WATCHED = 200
_glued_marks = re.compile(r"(?<=[^\W\d_]{2})(?:[,;!?][\"”]?(?= |$)|\.[\"”]?$)").finditer
_free_marks = re.compile(r"(?<![^ ])[,;!?.，。、](?![^ ])").findall
_unspaced = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{2}[，。、]|[\u3040-\u309f\u4e00-\u9fff]{12}").search


class Offsets(tuple[Span, ...]):
    """Words' places, with the file that they count in, which a stored parse's own file is not."""

    file: str | None

    def __new__(cls, spans: Iterable[Span], file: str | None = None) -> Self:
        self = super().__new__(cls, spans)
        self.file = file
        return self


@dataclass
class Line(Sequence[Span]):
    """The offsets of a line's words, found only if they are asked for. The line is at `start` of its file or cell."""

    text: str
    start: int
    file: str | None

    @cached_property
    def _spans(self) -> list[Span]:
        words = re.finditer(f"[^{SPACE}]+", self.text)
        return [(self.start + word.start(), self.start + word.end()) for word in words]

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, index: Any) -> Any:
        return self._spans[index]


@cache
def _treebank_tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import NLTKWordTokenizer

    return NLTKWordTokenizer().tokenize


def _words(words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each token, with its place in the words joined by spaces."""
    text = _LOW_QUOTES.sub(r"“\1”", " ".join(words))
    # What NLTK sees is as long as the text. Two apostrophes after a space would become an opening quote.
    seen = " ".join(word.translate(_INNER_SPACES) for word in words)
    seen = _LOW_QUOTES.sub(r"“\1”", seen).replace("’", "'").replace("‘", "`")
    seen, end = re.sub(r"(?<= )''(?= |$)", " ”", seen), 0
    # NLTK splits off a full stop only at the end of what it is given.
    for first, last in pairwise([0, *sentence_ends(seen, inner=True)]):
        for token in _treebank_tokenizer()(_OTHER_MARKS.sub(r" \g<0> ", seen[first:last].lstrip())):
            start = end
            while seen[start].isspace():
                start += 1
            end = start + (1 if seen[start] == '"' else len(token))
            start -= token == "”" and text[start] != "”"
            yield (token if token in ("``", "''") else text[start:end].translate(_PENN_QUOTES)), start, end


def _characters(words: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    import regex

    place = 0
    for word in words:
        for character in regex.findall(r"\X", word):
            yield character, place, (place := place + len(character))
        place += 1


def tokenize(sentence: Sentence, tokenizer: Tokenizer) -> Sentence:
    """Divide plain text into words as the Penn Treebank does, or into characters with their accents."""
    is_whole_tree = sentence.tree and sentence.known is None
    if sentence.tags or is_whole_tree or sentence.heads or sentence.original is not None:
        return sentence
    tokens = list((_words if tokenizer == "words" else _characters)(sentence.words))
    words, before = [token for token, _, _ in tokens], sentence.offsets
    if before is None and sentence.tree is None:
        return replace(sentence, words=words)
    starts = [0, *accumulate(len(word) + 1 for word in sentence.words)]
    if sentence.tree is not None or before is None:
        return _with_divided_leaves(
            sentence, [(bisect_right(starts, start) - 1, token) for token, start, _ in tokens]
        )

    def place(start: int, end: int) -> Span:
        index = bisect_right(starts, start) - 1
        first, last = before[index]
        if last - first != len(sentence.words[index]):  # a word that was respelt has no inner places
            return first, last
        return first + start - starts[index], first + end - starts[index]

    offsets = Offsets((place(start, end) for _, start, end in tokens), getattr(before, "file", None))
    return replace(sentence, words=words, offsets=offsets)


def _with_divided_leaves(sentence: Sentence, tokens: Sequence[tuple[int, str]]) -> Sentence:
    """A partial tree is text too. Each token comes with the place of the word that it was cut from."""
    by_word: list[list[str]] = [[] for _ in sentence.words]
    for place, token in tokens:
        by_word[place].append(token)

    def divide(node: Tree, children: list[Any]) -> Tree:
        return Tree(
            node.label, [x for c in children for x in (by_word[int(c)] if isinstance(c, str) else [c])]
        )

    numbered = sentence.tree and sentence.tree.map_words(lambda place, _: str(place))
    return replace(sentence, words=[token for _, token in tokens], tree=numbered and numbered.fold(divide))


def treebank_spelling(word: str, opens: bool) -> str:
    """A word with Penn's quotation marks. `opens` says which a straight one is."""
    return ("``" if opens else "''") if word == '"' else word.translate(_PENN_QUOTES)


def known_spelling(typed: str, respelt: str, vocabulary: Container[str] | None) -> str:
    """Not every treebank respells its quotation marks."""
    return typed if vocabulary is not None and typed in vocabulary and respelt not in vocabulary else respelt


def split_sentences(
    text: str, tokenize: Tokenizer = "words", vocabulary: Container[str] | None = None
) -> list[Sentence]:
    """The sentences of running text, in words or characters, with each one's `offsets` in `text`.

    Quotation marks are spelt as in the Penn Treebank, unless a model's `vocabulary` has them only as typed.
    """
    return list(_divided(Sentence(()), Line(text, 0, None), tokenize, vocabulary))


def _divided(
    first: Sentence, passage: Line, tokenizer: Tokenizer, vocabulary: Container[str] | None
) -> Iterator[Sentence]:
    """The sentences of a passage. `first` is its first line, or its row of a table."""
    if tokenizer not in ("words", "characters"):
        raise ValueError(f"tokenize must be 'words' or 'characters', not {tokenizer!r}")
    text, line, counted = passage.text.replace("\ufeff", " "), first.line, 0
    for start, end in sentence_spans(text):
        if line is not None and first.columns is None:
            line, counted = line + text.count("\n", counted, start), start
        runs = list(_unbroken(text, start, end))
        sentence = tokenize(
            Sentence([run[0] for run in runs], offsets=[run.span() for run in runs]), tokenizer
        )
        spans = sentence.offsets or ()
        pairs = zip(sentence.words, spans, strict=True)
        yield replace(
            first,
            words=[known_spelling(text[a:b], word, vocabulary) for word, (a, b) in pairs],
            offsets=Offsets(((passage.start + a, passage.start + b) for a, b in spans), passage.file),
            line=line,
        )


def split_lines(
    items: Iterable[Item], tokenizer: Tokenizer, vocabulary: Container[str] | None
) -> Iterator[Item | Sentence]:
    """Pass items on, with lines of plain text joined into paragraphs and cut into sentences."""
    held: list[tuple[Sentence, Line]] = []

    def release() -> Iterator[Sentence]:
        if held:
            (first, line), text = held[0], "".join(line.text for _, line in held)
            held.clear()
            if text.strip():
                yield from _divided(first, replace(line, text=text), tokenizer, vocabulary)
            elif first.columns is not None:  # a table's row is never lost
                yield replace(first, words=(), offsets=None)

    for item in items:
        if isinstance(item, Sentence) and isinstance(line := item.offsets, Line):
            if not line.start:
                yield from release()
            held.append((item, line))
            if not line.text.strip():
                yield from release()
        else:
            yield from release()
            yield item
    yield from release()


def warn_if_untokenized(items: Iterable[Item], only_unspaced: bool = False) -> Iterator[Item]:
    """Pass items on, with one warning if the punctuation of their plain text is more often on a word than apart."""
    stream, balance = iter(items), 0
    for item in islice(stream, _SENTENCES_WATCHED):
        if isinstance(item, Sentence) and not (item.tags or item.tree or item.heads):
            text = " ".join(item.words)[:2000]
            free = len(_free_marks(text))
            glued = () if only_unspaced else _glued_marks(text)
            seen = [text[: mark.end()].rpartition(" ")[2] for mark in glued]
            remedy = "--tokenize (data.cleaning.tokenize: words)"
            if not free and (run := _unspaced(text)):
                seen, remedy = [run[0]], "--characters (data.cleaning.tokenize: characters)"
            balance += len(seen) - free
            if balance > 0:
                message = f"the text looks untokenized, as in {seen[0][-40:]!r}; divide it, or give {remedy}"
                _log.warning("%s", item.error(message))
        yield item
        if balance > 0:
            break
    yield from stream
