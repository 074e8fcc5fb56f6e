"""Where the sentences of running text end. The library sentencex knows the abbreviations and each script's stops."""

import re
from collections.abc import Iterator

_WINDOW, _MARGIN = 4000, 500  # characters; the library's time grows with the square of what it is given
# The library would divide nothing between these marks, however long. Treebanks do.
_HIDDEN = re.compile(r"""[\s"“”„«»‘`「」『』()\[\]{}（）]|(?<!\w)['’]|['’](?!\w)""")
# A list item's number, or brackets that open within a sentence.
_ASIDE = re.compile(r"^\d\d?\.|(?<=[\w,])\s?[(\[（][^()\[\]（）]{0,300}(?=[^()\[\]（）][)\]）])")
# Marks that only close may stand apart. “ closes in German and opens in Chinese, so it must end its word.
_closing = re.compile(r"""(?:\s*+(?:[”」』）)\]}]|(?:''|’|»)(?!\w))|["'“‘«]++(?!\w))*+""").match
_following = re.compile(r"\s*+(.?)").match
_PARAGRAPH = re.compile(r"\S(?:[^\n\f\u2029]|\n(?![^\S\n]*+(?:\n|[-*•] |\d\d?[.)] )))*+")


def _stops(text: str) -> Iterator[int]:
    """The place after each mark that ends a sentence."""
    from sentencex import segment

    for start in range(0, len(text), _WINDOW):
        place = max(0, start - _MARGIN)
        window = text[place : start + _WINDOW + _MARGIN]
        found = 0
        for sentence in filter(None, map(str.strip, segment("en", window))):
            found = window.index(sentence, found) + len(sentence)
            if start < place + found <= start + _WINDOW:
                yield place + found


def sentence_ends(text: str, inner: bool = False) -> Iterator[int]:
    """The place after each sentence of a paragraph, with its closing marks. The last is the text's length.

    With `inner`, also those of sentences that stand within another: in brackets, or quoted before `he said`.
    """
    plain = text if inner else _ASIDE.sub(lambda aside: re.sub("[.?!。？！]", " ", aside[0]), text)
    end, last = 0, len(text.rstrip())
    for stop in _stops(_HIDDEN.sub(" ", plain)):
        if (
            stop > end
            and (closed := _closing(text, stop))
            and (after := _following(text, end := closed.end()))
        ):
            goes_on = end > stop and (
                after[1].islower() or after[1] in ",;:、，とっ"
            )  # 「…。」と: a quotative
            if end < last and (inner or not goes_on):
                yield end
    yield len(text)


def sentence_spans(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each sentence. A line break is a space, unless a blank line or a list item follows."""
    for paragraph in _PARAGRAPH.finditer(text):
        start = 0
        for end in sentence_ends(words := paragraph[0].rstrip()):
            yield paragraph.start() + end - len(words[start:end].lstrip()), paragraph.start() + end
            start = end
