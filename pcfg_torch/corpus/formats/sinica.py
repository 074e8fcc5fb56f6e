"""The Sinica Treebank and the CKIP parser: ``#1:1.[1] S(agent:NP(Head:Nab:水獺)|Head:VA12:睡覺)#``."""

import re

from pcfg_torch.corpus.escapes import escape_label, escape_leaf
from pcfg_torch.corpus.formats.file import File, Items, Sample, attempt, most
from pcfg_torch.corpus.sentence import Sentence
from pcfg_torch.corpus.tree import parse_trees

_line = re.compile(
    r"\s*+(?:#([^\s\]]++\]?)\s*+)?([^\s()|#]++\((?:[^#]|#(?![^()|]*+\(\w+\)\s*$|\s*$))*\))(?:#(.*))?"
).match
_NODE = re.compile(r"([^()|]*+)\(|([^()|]++)|\|")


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


def _sentence(file: File, line: str, number: int) -> Sentence:
    found = _line(line)
    if not found or line[found.end() :].strip():
        raise file.error(
            "expected a Sinica tree, such as #1:1.[0] NP(Head:Nab:魚)#; is the file truncated?", number
        )
    name, text, after = found.groups()
    text = "(())" if text == "%()" else _NODE.sub(_bracketed, text)  # the parser's failure
    trees = [tree for tree, _ in parse_trees([text], file.name, number, file.max_depth)]
    if len(trees) != 1:
        raise file.error("unbalanced brackets: the tree closes before its line ends", number)
    if mark := re.sub(r"\(\w+\)", "", after or "").strip():
        file.note("Punctuation marks left out as they stand outside their trees", mark, number)
    return Sentence.from_tree(trees[0], name, file.name, number)


def read_sinica(file: File) -> Items:
    for number, line in enumerate(file.lines, 1):
        if line.strip():
            yield from attempt(_sentence, file, line, number)
