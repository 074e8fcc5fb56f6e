"""A sentence a line, as word/TAG or word_TAG."""

import re
from collections.abc import Sequence

from pcfg_torch.corpus.escapes import SPACE, escape, split_tokens, unescape
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, is_sgml_tag, most
from pcfg_torch.corpus.sentence import Sentence

is_tagged_word = re.compile(r".+/[^/\d][^/]*").fullmatch


def is_tagged(sample: Sample) -> bool:
    tokens = sample.tokens
    return most(tokens, is_tagged_word, 0.65) and (len(tokens) > 1 or tokens[0].rpartition("/")[2].isupper())


def is_underscored(sample: Sample) -> bool:
    """Underscores also join the parts of words, so tags must be in capitals, or be few, or follow a full stop."""
    tokens = sample.tokens
    if not most(tokens, re.compile(r".+_[^_]+").fullmatch, 0.8):
        return False
    tags = [token.rpartition("_")[2] for token in tokens]
    are_few = len(tags) >= 20 and len(set(tags)) < 0.6 * len(set(tokens))
    return are_few or most(tags, str.isupper) or any(token.startswith(("._", ",_")) for token in tokens)


def tagged_sentence(file: File, tokens: Sequence[str], line: int, sign: str = "/") -> Sentence:
    """The tag follows a token's last ``sign``."""
    parts = [token.rpartition(sign) for token in tokens]
    for part in parts:
        if not (part[0] and part[2]):
            token = "".join(part)[:40]
            raise file.error(
                f"{token!r} is not word{sign}TAG; tag it, or read the file with --format text", line
            )
    words, tags = [part[0] for part in parts], [part[2] for part in parts]
    if "-U+" in "".join(tokens):
        words, tags = list(map(unescape, words)), list(map(unescape, tags))
    return Sentence(words, tags or None, file=file.name, line=line)


def read_tagged(file: File, sign: str = "/") -> Items:
    if len(file.sample.data) == len(file.sample.tokens) > 10:
        file.warn("each line is a sentence of one word", file.sample.data[0], "put a sentence on each line")
    for number, line in enumerate(file.lines, 1):
        if not is_sgml_tag(line):
            yield from attempt(tagged_sentence, file, split_tokens(line), number, sign)


def format_tagged(sentence: Sentence, sign: str = "/") -> str:
    if sentence.tags is None and sentence.words:
        raise sentence.error(f"this sentence has no tags to write as word{sign}TAG; choose another format")
    pairs = zip(sentence.words, sentence.tags or (), strict=True)
    return " ".join(f"{escape(word)}{sign}{escape(tag, SPACE + sign)}" for word, tag in pairs) + "\n"
