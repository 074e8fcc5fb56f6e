"""Writing sentences, in any format that has a writer."""

import os
from collections.abc import Iterable
from itertools import chain, islice

from pcfg_torch.corpus.formats import Formatter, richest_format
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.files import replacing_text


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
    spell = Formatter(format)
    with replacing_text(path, format, encoding) as file:
        for sentence in chain(first, sentences):
            file.write(spell(sentence))
            count += 1
    return count
