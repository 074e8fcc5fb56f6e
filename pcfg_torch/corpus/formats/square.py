"""Trees in square brackets, as linguists type them and as LaTeX's qtree and forest take them."""

import re

from pcfg_torch.corpus.formats.brackets import read_brackets
from pcfg_torch.corpus.formats.file import File, Items, Sample, is_comment

_LATEX = re.compile(r"\\Tree\b|\\(?:begin|end)\{forest\}|(?<=\[)[._](?=\w)|(?<=\])\.[A-Z]\S*")
_starts_tree = re.compile(
    r"\[\s*+(?:\[\s*+)?[A-Z][^\[\]a-z\s]*+(?:\s++[^\[\]\s]++)*+\s*+\[\s*+[^\[\]\s]"  # [S the [N
    r"|(\[\s*+[a-z][^\[\]\s]*+\s++){2,}+[^\[\]\s]++\s*+\]\s*+[\[\]]"  # [s [n owls] [
).match
_ROUND = str.maketrans({"(": "-U+0028-", ")": "-U+0029-", "[": "(", "]": ")"})


def has_square_trees(sample: Sample) -> bool:
    if not any("[" in text for text in sample.texts):
        return False
    return bool(_starts_tree(_LATEX.sub("", " ".join(t for t in sample.texts if not is_comment(t))).lstrip()))


def read_square(file: File) -> Items:
    def rounded(line: str) -> str:
        line = re.sub(r"\[\s*+([^\[\]\s]++)\s*+\]", r" \1 ", _LATEX.sub("", line))  # forest's [word]
        return line.translate(_ROUND)

    return read_brackets(file.rewritten(rounded))
