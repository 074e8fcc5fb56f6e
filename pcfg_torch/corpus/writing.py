"""Writing sentences, in any format that has a writer."""

import os
from collections.abc import Iterable
from itertools import chain, islice

from pcfg_torch.corpus.formats import WRITTEN, find_format
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.files import replacing_text


def richest_format(sentence: Sentence) -> str:
    """The format that keeps most of a sentence's annotation."""
    if sentence.tree is not None:
        return "brackets"
    if sentence.heads is not None or (sentence.original or sentence).conllu:
        return "conllu"
    return "text" if sentence.tags is None else "tagged"


def format_sentence(sentence: Sentence, format: str | None = None) -> str:
    """A sentence as it stands in a file, with its final newline."""
    format = format or richest_format(sentence)
    if (spell := find_format(format).write) is None:
        raise InputError(f"the format {format} is only read; write {', '.join(sorted(WRITTEN))}")
    return spell(sentence)


def write(
    sentences: Iterable[Sentence],
    path: str | os.PathLike[str],
    format: str | None = None,
    encoding: str = "utf-8",
) -> int:
    """Write sentences to a file (``-`` is standard output), by default in the first one's richest format.

    A file is replaced only once all is written, so it may be the one being read. Returns the number written.
    """
    sentences, count = iter(sentences), 0
    first = list(islice(sentences, 1))
    format = format or next(map(richest_format, first), None)
    with replacing_text(path, format, encoding) as file:
        for sentence in chain(first, sentences):
            file.write(format_sentence(sentence, format))
            count += 1
    return count
