"""Tokenized text, a sentence a line; and the annotation that must not pass for it unremarked."""

import re

from pcfg_torch.corpus.escapes import escape, split_words
from pcfg_torch.corpus.formats.brackets import LABEL
from pcfg_torch.corpus.formats.file import File, Items, Sample, has_tag, most
from pcfg_torch.corpus.sentence import Sentence

_ADVICE = "name its format with --format (data.format in a config), or give --format text if it is text"
_holds_tree = re.compile(rf"\({LABEL}\s*+\({LABEL}[\s(]").search
_is_xml = re.compile(r"<\?xml|<!DOCTYPE|<(TEI|alpino_ds|treebank|html|corpus)\b", re.IGNORECASE).match
# What the annotation is called, and what half of its lines hold.
_IN_LINES = {
    "labelled brackets": re.compile(rf"[(\[{{]{LABEL}\s.*[(\[{{]{LABEL}\s|\(\w+ / ").search,
    "nested brackets": re.compile(r"^[(\[].*[(\[].*\w.*[)\]]\s*[)\]]$|^[(\[]\s*[(\[].*\w.*[)\]]$").search,
    "Python's lists": re.compile(r"""\w*[(\[]+(['"]).+?\1, """).match,
    "dependency triples": re.compile(r"^[\w:]+\(\S+-\d+, ").match,
    "grammar rules": re.compile(r"\S+ (-+>|→|::=) ").match,
    "lines after ids": re.compile(r"#\S*\d\S*\s|\d+[\t:]|.* \|\|\| ").match,
}
# Annotation that a single line gives away.
_IN_A_LINE = {
    "SGML tags": re.compile(r'^(?=.*/)(</?[A-Za-z?!][^<>\t]*>)+$|<\w+ \w+=["\w]').search,
    "labelled brackets": re.compile(r"\[[A-Z/][A-Z#/\d-]+(/\w+)* +[^\]\[]*[a-z][^\]\[]*\]").search,
    "one word a line": re.compile("EOS").fullmatch,  # Japanese analysers end each sentence so
}


def read_text(file: File) -> Items:
    """A sentence for each line; a blank line gives one with no words."""
    for number, line in enumerate(file.lines, 1):
        yield Sentence(split_words(line), file=file.name, line=number)


def read_guessed_text(file: File) -> Items:
    """A file that fits no other format, with a warning if it looks annotated all the same."""
    if _is_xml(file.sample.first):
        raise file.error(
            "this is XML, but not TIGER-XML; convert it, or give --format text to read it as it is", 1
        )
    if seen := _annotation(file.sample):
        what, example = seen
        file.warn(f"read as plain text, though it seems to hold {what}", example, _ADVICE)
    for number, line in enumerate(file.lines, 1):
        if not seen and "))" in line and _holds_tree(line):
            seen = "trees", line
            file.warn("read as plain text, though it seems to hold trees", line.strip(), _ADVICE)
        yield Sentence(split_words(line), file=file.name, line=number)


def _annotation(sample: Sample) -> tuple[str, str] | None:
    """What annotation the sample seems to hold, with an example."""
    texts, rows = [text[:200] + text[200:][-20:] for text in sample.texts[:80]], sample.rows
    for tests, share in ((_IN_LINES, 0.5), (_IN_A_LINE, 0.001)):
        for what, test in tests.items():
            if most(texts, test, share):
                return what, next(filter(test, texts))
    tokens = [token[:60] for token in sample.tokens[:200]]
    share = 0.3 if len(tokens) > 3 else 1
    if tokens[1:] and most(
        tokens, lambda word: has_tag(word) or re.fullmatch(r"\S+/[^\d/]{1,5}", word), share
    ):
        return "tagged words", " ".join(tokens[:5])
    if sample.tabbed:
        return "columns", sample.data[0]
    if len(rows) > 2 and most(
        rows, lambda row: len(row) == 1 and re.search(r"\S[,;].*[,;]|\S[,;][A-Z]+$", row[0])
    ):
        return "comma-separated columns", sample.data[0]
    # A word a line shows in short, even lines, of which some start with a full stop or comma.
    width = len(rows[len(rows) // 2]) if rows else 0
    if len(rows) > 3 and most(rows, lambda row: len(row) == width, 0.8):
        numbered = [row[0] for row in rows[:3]] in (["1", "2", "3"], ["0", "1", "2"]) and width > 1
        if numbered or any(mark in ".,。" for row in rows for mark in row[: 1 + (width > 2)] if mark):
            return "one word a line", sample.data[0]
    return None


def format_text(sentence: Sentence) -> str:
    return " ".join(map(escape, sentence.words)) + "\n"
