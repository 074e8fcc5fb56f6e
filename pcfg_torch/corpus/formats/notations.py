"""Trees in notations that become Penn brackets line by line: square brackets, CCGbank's and Sinica's."""

import re

from pcfg_torch.corpus.escapes import escape_label, escape_leaf
from pcfg_torch.corpus.formats.brackets import read_brackets
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, has_small_letter, is_comment, most
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import parse_trees

_LATEX = re.compile(r"\\Tree\b|\\(?:begin|end)\{forest\}|(?<=\[)[._](?=\w)|(?<=\])\.[A-Z]\S*")
_starts_square = re.compile(r"(\[\s*+)++[^\W\d][^\[\]]*+\[\s*+[^\[\]\s]").match  # [S the [N
_ROUND = str.maketrans({"(": "-U+0028-", ")": "-U+0029-", "[": "(", "]": ")"})
_CCG_NODE = re.compile(r"<T (\S+) \d \d[^<>]*>|<L (\S+) (\S+) \S+ (\S+) [^<]+?>(?=\s*\))")
_sinica_line = re.compile(
    r"\s*+(?:#([^\s\]]++\]?)\s*+)?([^\s()|#]++\((?:[^#]|#(?![^()|]*+\(\w+\)\s*$|\s*$))*\))(?:#(.*))?"
).match
_SINICA_NODE = re.compile(r"([^()|]*+)\(|([^()|]++)|\|")


def is_square(sample: Sample) -> bool:
    text = " ".join(text for text in sample.texts[:20] if not is_comment(text))
    return "[" in text and bool(_starts_square(_LATEX.sub("", text).lstrip()))


def has_square_labels(sample: Sample) -> bool:
    """LaTeX's, or capitals straight after the brackets, over words: ``[IN:WEATHER rain``, but not ``[MAX 2``."""
    labels = [token for token in sample.tokens if token[0] == "["]
    are_labels = most(labels, re.compile(r"\[[A-Z]{2}[^\[\]a-z]*").fullmatch)
    return sample.first.startswith("\\") or (are_labels and most(sample.tokens, has_small_letter, 0.2))


def read_square(file: File) -> Items:
    def rounded(line: str) -> str:
        line = re.sub(r"\[\s*+([^\[\]\s]++)\s*+\]", r" \1 ", _LATEX.sub("", line))  # forest's [word]
        return line.translate(_ROUND)

    return read_brackets(file.rewritten(rounded))


def is_ccgbank(sample: Sample) -> bool:
    return any(text.startswith(("(<T ", "(<L ")) for text in sample.texts[:10])


def _labelled(node: re.Match[str]) -> str:
    phrase, category, tag, word = node.groups()
    return escape_label(phrase or category) + (
        "" if phrase else f" ({escape_label(tag)} {escape_leaf(word)})"
    )


def read_ccgbank(file: File) -> Items:
    return read_brackets(
        file.rewritten(lambda line: "" if line[:3] == "ID=" else _CCG_NODE.sub(_labelled, line))
    )


def is_sinica(sample: Sample) -> bool:
    starts_tree = re.compile(r"(#\S+\s+)?[^\s()|]+\(([^\s()|]+[(|])*[Hh]ead:").match
    return any("ead:" in text for text in sample.texts) and most(sample.texts, starts_tree)


def _bracketed(node: re.Match[str]) -> str:
    """Semantic roles become function tags."""
    if node[1] is not None:
        role, _, label = node[1].strip().rpartition(":")
        return f"({escape_label(f'{label}-{role}' if role else label)} "
    if not (node[2] or "").strip():
        return " "
    *before, word = re.split(":(?=.)", node[2].strip())
    return f"({escape_label(before[-1])} {escape_leaf(word)})" if before else f" {escape_leaf(word)} "


def _sinica_sentence(file: File, line: str, number: int) -> Sentence:
    found = _sinica_line(line)
    if not found or line[found.end() :].strip():
        raise file.error(
            "expected a Sinica tree, such as #1:1.[0] NP(Head:Nab:魚)#; is the file truncated?", number
        )
    name, text, after = found.groups()
    text = "(())" if text == "%()" else _SINICA_NODE.sub(_bracketed, text)  # the parser's failure
    trees = [tree for tree, _ in parse_trees([text], file.name, number, file.max_depth)]
    if len(trees) != 1:
        raise file.error("unbalanced brackets: the tree closes before its line ends", number)
    if mark := re.sub(r"\(\w+\)", "", after or "").strip():
        file.note("Punctuation marks left out as they stand outside their trees", mark, number)
    return Sentence.from_tree(trees[0], name, file.name, number)


def read_sinica(file: File) -> Items:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            yield from attempt(_sinica_sentence, file, line, number)
