"""Raw text into tokens, and telling when text needs it. A line stays one sentence."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Literal, TypeVar

from pcfg_torch.corpus.escapes import escape, unescape
from pcfg_torch.corpus.sentence import Sentence

Item = TypeVar("Item")
Tokenizer = Literal["words", "characters"]

_log = logging.getLogger(__name__)

_ABBREVIATIONS = (
    "mr mrs ms dr prof st mt jr sr gen gov sen rep rev inc corp co ltd vs e.g i.e cf al fig u.s u.k"
)
_PENN_QUOTES = str.maketrans({"“": "``", "”": "''", "’": "'", "‘": "`"})
_INNER_SPACES = " \u00a0\u2009\u202f"  # these stay in their words, as in 10 000
_SENTENCES_WATCHED = 200
_glued_marks = re.compile(r"(?<=[^\W\d_]{2})(?:[,;!?][\"”]?(?= |$)|\.[\"”]?$)").finditer
_free_marks = re.compile(r"(?<![^ ])[,;!?.，。、](?![^ ])").findall
_unspaced = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{2}[，。、]|[\u3040-\u309f\u4e00-\u9fff]{12}").search


@cache
def _word_tokenizer() -> Callable[[str], list[str]]:
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer
    from nltk.tokenize.punkt import PunktParameters

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    # The word tokenizer splits off a full stop only at the end of what it is given.
    parts, words = PunktSentenceTokenizer(parameters).tokenize, NLTKWordTokenizer().tokenize

    def split(text: str) -> list[str]:
        text = re.sub("„(.*?)“", r"“\1”", text)
        text = re.sub(
            r" ''(?= |$)", "''", text.translate(_PENN_QUOTES)
        )  # or it would become an opening quote
        return [word for part in parts(text) for word in words(part)]

    return split


def tokenize(sentence: Sentence, tokenizer: Tokenizer) -> Sentence:
    """Divide plain text into words as the Penn Treebank does, or into characters with their accents."""
    if sentence.tags or sentence.tree or sentence.heads or sentence.original is not None:
        return sentence
    if tokenizer == "words":
        text = " ".join(escape(word, _INNER_SPACES) for word in sentence.words)
        return replace(sentence, words=list(map(unescape, _word_tokenizer()(text))))
    import regex

    return replace(sentence, words=[each for word in sentence.words for each in regex.findall(r"\X", word)])


def warn_if_untokenized(items: Iterable[Item]) -> Iterator[Item]:
    """Pass items on, with one warning if the punctuation of their plain text is more often on a word than apart."""
    stream, balance = iter(items), 0
    for item in islice(stream, _SENTENCES_WATCHED):
        if isinstance(item, Sentence) and not (item.tags or item.tree or item.heads):
            text = " ".join(item.words)[:2000]
            free = len(_free_marks(text))
            seen = [text[: mark.end()].rpartition(" ")[2] for mark in _glued_marks(text)]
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
