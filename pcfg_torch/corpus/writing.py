"""Writing sentences, in any format that has a writer."""

import os
from collections.abc import Iterable

from pcfg_torch.corpus.formats import WRITTEN, find_format
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.sources import open_text
from pcfg_torch.errors import InputError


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
    folder, name = os.path.split(os.path.realpath(path))
    is_stream = str(path) == "-" or (os.path.exists(path) and not os.path.isfile(path))
    target = path if is_stream else os.path.join(folder, f".{os.getpid()}.{name}")
    count = 0
    try:
        with open_text(target, "w", encoding) as file:
            for sentence in sentences:
                format = format or richest_format(sentence)
                file.write(format_sentence(sentence, format))
                count += 1
        if not is_stream:
            os.replace(target, os.path.join(folder, name))
    except UnicodeEncodeError as error:
        raise InputError(f"{encoding} cannot hold {error.object[error.start]!r}; write utf-8", path) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror or error}", path) from None
    finally:
        if not is_stream and os.path.exists(target):
            os.remove(target)
    return count
