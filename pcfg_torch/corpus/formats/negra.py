"""Negra's export format, versions 3 and 4 (with lemmas), as also used for TIGER, TüBa, CGN and Lassy."""

import re

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.formats.discontinuous import Node, continuous_sentence
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt
from pcfg_torch.corpus.sentence import Sentence

_is_keyword = re.compile(r"#(BOS\s+\S|FORMAT\s+\d|BOT\s+[A-Z]+$)").match
_is_phrase = re.compile(r"#([5-9]\d\d|\d{4,})").fullmatch


def is_negra(sample: Sample) -> bool:
    return any(map(_is_keyword, sample.texts))


def read_negra(file: File) -> Items:
    rows: list[tuple[int, str]] = []
    start, name, in_table = 0, None, False
    for number, line in enumerate(file.lines, 1):
        first, *rest = split_tokens(line) or ["%%"]
        if first.startswith("%%"):
            continue
        if first == "#BOS":
            if start:
                yield file.error("this sentence has no #EOS", start)
            rows, start, name = [], number, rest[0] if rest else None
        elif first == "#EOS" and start:
            yield from attempt(_sentence, file, start, name, rows)
            start = 0
        elif start:
            rows.append((number, line))
        elif first in ("#BOT", "#EOT"):
            in_table = first == "#BOT"
        elif not in_table and not first.startswith("#"):
            yield file.error(f"{first[:40]!r} stands outside any sentence; start each with #BOS", number)
    if start:
        yield file.error("this sentence has no #EOS; is the file truncated?", start)


def _sentence(file: File, start: int, name: str | None, rows: list[tuple[int, str]]) -> Sentence:
    leaves, phrases = [], {}
    for number, line in rows:
        text = re.split(r"\s%%", line, maxsplit=1)[0]
        fields = [field for part in text.split("\t") if (field := part.strip(" \n"))]
        if len(fields) < 5:
            fields = split_tokens(text)
        if len(fields) % 2 == 0:  # secondary edges come in pairs, so this line has a lemma
            del fields[1]
        if len(fields) < 5 or not fields[4].isdecimal():
            raise file.error(
                "expected the columns word, perhaps lemma, tag, morphology, edge and parent", number
            )
        word, label, _, function, parent = fields[:5]
        node = Node(label, None if parent == "0" else parent, function)
        if _is_phrase(word):
            phrases[word[1:]] = node
        else:
            leaves.append(node._replace(word=word))
    return continuous_sentence(file, start, name, leaves, phrases)
