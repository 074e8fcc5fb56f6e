"""CCGbank's derivations: categories label the phrases, over Penn tags."""

import re

from pcfg_torch.corpus.escapes import escape_label, escape_leaf
from pcfg_torch.corpus.formats.brackets import read_brackets
from pcfg_torch.corpus.formats.file import File, Items, Sample

_NODE = re.compile(r"<T (\S+) \d \d[^<>]*>|<L (\S+) (\S+) \S+ (\S+) [^<]+?>(?=\s*\))")


def is_ccgbank(sample: Sample) -> bool:
    return any(text.startswith(("(<T ", "(<L ")) for text in sample.texts[:10])


def _labelled(node: re.Match[str]) -> str:
    phrase, category, tag, word = node.groups()
    return escape_label(phrase or category) + (
        "" if phrase else f" ({escape_label(tag)} {escape_leaf(word)})"
    )


def read_ccgbank(file: File) -> Items:
    return read_brackets(file.rewritten(lambda line: "" if line[:3] == "ID=" else _NODE.sub(_labelled, line)))
