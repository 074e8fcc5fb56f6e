"""Words in lines: plain, as word/TAG or word_TAG, and among the chunks of Penn's ``.pos`` files."""

import re
from collections.abc import Sequence
from sys import intern

from pcfg_torch.corpus.escapes import SPACE, escape, split_tokens, split_words, unescape
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, is_sgml_tag, most
from pcfg_torch.corpus.sentence import Sentence, quick_sentence
from pcfg_torch.corpus.tokenizing import Line

_is_markup = re.compile(r"\[[A-Z]*|\]|={5,}").fullmatch
_is_tagged = {"/": re.compile(r".+/[^/\d][^/]*").fullmatch, "_": re.compile(r".+_[^_]+").fullmatch}


def read_text(file: File) -> Items:
    """A sentence for each line; a blank line gives one with no words."""
    start = 0
    for number, line in enumerate(file.lines, 1):
        words = tuple(map(intern, split_words(line)))
        yield quick_sentence(words, file=file.name, line=number, offsets=Line(line, start, file.name))
        start += len(line)


def format_text(sentence: Sentence) -> str:
    return " ".join(map(escape, sentence.words)) + "\n"


def is_tagged(sample: Sample, sign: str = "/") -> bool:
    tokens = sample.tokens  # one alone may be an address
    return most(tokens, _is_tagged[sign], 0.75) and (
        len(tokens) > 1 or tokens[0].rpartition(sign)[2].isupper()
    )


def _tagged(file: File, tokens: Sequence[str], line: int, sign: str = "/") -> Sentence:
    """The tag follows a token's last ``sign``."""
    parts = [token.rpartition(sign) for token in tokens]
    words, tags = [part[0] for part in parts], [part[2] for part in parts]
    if "" in words or "" in tags:
        token = next("".join(part) for part in parts if not all(part))[:40]
        raise file.error(f"{token!r} is not word{sign}TAG; tag it, or read the file with --format text", line)
    if "-U+" in "".join(tokens):
        words, tags = list(map(unescape, words)), list(map(unescape, tags))
    return Sentence(words, tags or None, file=file.name, line=line)


def read_tagged(file: File, sign: str = "/") -> Items:
    for number, line in enumerate(file.lines, 1):
        if not is_sgml_tag(line):
            yield from attempt(_tagged, file, split_tokens(line), number, sign)


def format_tagged(sentence: Sentence, sign: str = "/") -> str:
    if sentence.tags is None and sentence.words:
        raise sentence.error(f"this sentence has no tags to write as word{sign}TAG; choose another format")
    pairs = zip(sentence.words, sentence.tags or (), strict=True)
    return " ".join(f"{escape(word)}{sign}{escape(tag, SPACE + sign)}" for word, tag in pairs) + "\n"


def is_penn_pos(sample: Sample) -> bool:
    words = [token for token in sample.tokens if not _is_markup(token)]
    return len(words) < len(sample.tokens) and most(words, _is_tagged["/"], 0.75)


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
            if ended and tokens and not part.endswith(("/''", "/)")):
                yield from attempt(_tagged, file, tokens, start)
                tokens = []
            if not tokens:
                start, ended = number, False
            tokens.append(part)
        ended = ended or ("]" in parts and parts[-1].endswith("/."))  # a whole sentence on its line
        after_chunk, after_blank = parts[-1] == "]", False
    if tokens:
        yield from attempt(_tagged, file, tokens, start)
