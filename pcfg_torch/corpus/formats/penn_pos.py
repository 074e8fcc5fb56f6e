"""The Penn Treebank's ``.pos`` files: word/TAG over several lines, with chunks in square brackets."""

import re

from pcfg_torch.corpus.escapes import split_tokens
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, most
from pcfg_torch.corpus.formats.tagged import is_tagged_word, tagged_sentence

_is_markup = re.compile(r"\[[A-Z]*|\]|={5,}").fullmatch
_CLOSING = ("/''", "/)")


def is_penn_pos(sample: Sample) -> bool:
    words = [token for token in sample.tokens if not _is_markup(token)]
    return len(words) < len(sample.tokens) and most(words, is_tagged_word, 0.65)


def read_penn_pos(file: File) -> Items:
    """A blank line ends a sentence, except between two chunks. Closing quotation marks stay with theirs."""
    tokens: list[str] = []
    start, ended, after_chunk, after_blank = 1, False, False, False
    for number, line in enumerate(file.lines, 1):
        parts = [] if line.startswith("*x*") else split_tokens(line)
        if not parts:
            after_blank = True
            continue
        ended = ended or (after_blank and not (after_chunk and parts[0].startswith("[")))
        for part in parts:
            if _is_markup(part):
                ended = ended or part[0] == "="
                continue
            if ended and tokens and not part.endswith(_CLOSING):
                yield from attempt(tagged_sentence, file, tokens, start)
                tokens = []
            if not tokens:
                start, ended = number, False
            tokens.append(part)
        ended = ended or ("]" in parts and parts[-1].endswith("/."))  # a whole sentence on its line
        after_chunk, after_blank = parts[-1] == "]", False
    if tokens:
        yield from attempt(tagged_sentence, file, tokens, start)
