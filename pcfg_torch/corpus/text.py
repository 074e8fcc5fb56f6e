"""Tokenized text, one sentence a line: plain words, or word/TAG."""

from collections.abc import Iterable, Iterator

from pcfg_torch.corpus.escapes import SPACE, escape, split_tokens, split_words, unescape
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.errors import InputError


def read_text(lines: Iterable[str], file: str) -> Iterator[Sentence]:
    """A sentence for each line; a blank line gives one with no words."""
    for number, line in enumerate(lines, 1):
        yield Sentence(split_words(line), file=file, line=number)


def read_tagged(lines: Iterable[str], file: str) -> Iterator[Sentence | InputError]:
    """A sentence for each line, or the error in it. The tag follows a token's last slash."""
    for number, line in enumerate(lines, 1):
        parts = [token.rpartition("/") for token in split_tokens(line)]
        if untagged := [token for token in parts if not all(token)]:
            token = "".join(untagged[0])[:40]
            yield InputError(
                f"{token!r} is not word/TAG; tag it, or read the file with --format text", file, number
            )
        else:
            words, tags = [unescape(part[0]) for part in parts], [unescape(part[2]) for part in parts]
            yield Sentence(words, tags or None, file=file, line=number)


def format_text(sentence: Sentence) -> str:
    return " ".join(map(escape, sentence.words)) + "\n"


def format_tagged(sentence: Sentence) -> str:
    if sentence.tags is None and sentence.words:
        raise sentence.error("this sentence has no tags to write as word/TAG; choose another format")
    pairs = zip(sentence.words, sentence.tags or (), strict=True)
    return " ".join(f"{escape(word)}/{escape(tag, SPACE + '/')}" for word, tag in pairs) + "\n"
