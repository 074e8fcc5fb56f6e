"""What the LaTeX forms of pictures share. Text stays text."""

import re
from collections.abc import Sequence

from pcfg_torch.drawing.canvas import printable, shade

_ESCAPES = str.maketrans(
    {mark: "\\" + mark for mark in "#$%_{}"}
    | {"&": r"\symbol{38}", "\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"ε": r"$\varepsilon$", "′": "$'$", "×": r"$\times$"}
)
_PACKAGE = re.compile(r"^% (\\usepackage\{[a-z-]+\})\n", re.MULTILINE)


def escape(text: str) -> str:
    """`&` is spelt by its number, since tikz-dependency takes `\\&` for the end of a word."""
    return printable(text).translate(_ESCAPES)


def fill(probability: float) -> str:
    """TikZ's option for a box of that shade."""
    return "fill={{rgb,255:red,{};green,{};blue,{}}}".format(*shade(probability))


def tabular(rows: Sequence[Sequence[str]]) -> str:
    """A ruled table of cells that are already LaTeX."""
    lines = ["  " + " & ".join(row) + r" \\ \hline" for row in rows]
    return "\n".join([rf"\begin{{tabular}}{{|{'l|' * len(rows[-1])}}} \hline", *lines, r"\end{tabular}"])


def document(body: str) -> str:
    """A file that compiles alone, to a cropped page a picture."""
    start = r"\documentclass[multi={forest,dependency,tabular}, border=4pt]{standalone}"
    packages = [r"\usepackage[T1]{fontenc}", *dict.fromkeys(_PACKAGE.findall(body))]
    return "\n".join([start, *packages, r"\begin{document}", _PACKAGE.sub("", body), r"\end{document}"])
