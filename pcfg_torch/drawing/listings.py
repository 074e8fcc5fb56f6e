"""Tables of named rows, for a terminal and for a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import groupby
from typing import Any

from pcfg_torch.drawing.canvas import printable

_MOST_SHOWN = 200  # lines in a notebook


@dataclass(frozen=True, repr=False)
class Listing:
    """Rows that hold what is given, then an outcome, then its probability or count.

    `listing["S", "NP VP"]` is one row's number, and `pandas.DataFrame(listing.rows, columns=listing.columns)` has all.
    """

    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]

    def __getitem__(self, key: Any) -> float:
        names = key if isinstance(key, tuple) else (key,)
        for row in self.rows:
            if row[:-1] == names:
                return row[-1]
        raise KeyError(key)

    def __iter__(self) -> Any:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        lines = (f"{' '.join(given)} -> " * bool(given) + " | ".join(rest) for given, rest in self._lines())
        return "\n".join([f"# {self._heading()}", *map(printable, lines)])

    def _repr_html_(self) -> str:
        lines = self._lines()
        rows = [[[name] for name in self.columns[:-2]] + [[f"{self.columns[-2]} [{self.columns[-1]}]"]]]
        rows += [[*([name] for name in given), [" | ".join(rest)]] for given, rest in lines[:_MOST_SHOWN]]
        return html_table(f"the first {_MOST_SHOWN} of {len(lines):,}" * (len(lines) > _MOST_SHOWN), rows)

    def _heading(self) -> str:
        *given, outcome, number = self.columns
        return f"{', '.join(given)} -> " * bool(given) + f"{outcome} [{number}]"

    def _lines(self) -> list[tuple[list[str], list[str]]]:
        return [
            (list(map(str, given)), [f"{row[-2]} [{_rounded(row[-1])}]" for row in rows])
            for given, rows in groupby(self.rows, lambda row: row[:-2])
        ]


class Listings(dict[str, Listing]):
    """Several, by name."""

    def __repr__(self) -> str:
        return "\n\n".join(f"# {name}:{repr(each).removeprefix('#')}" for name, each in self.items())

    def _repr_html_(self) -> str:
        return "".join(f"<h4>{escape(name)}</h4>{each._repr_html_()}" for name, each in self.items())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython would otherwise print it as a dict."""
        printer.text(repr(self))


def html_table(title: str, rows: Iterable[Sequence[Sequence[str]]]) -> str:
    """Each cell is a list of lines of plain text, and the first row holds the headings."""

    def cell(tag: str, lines: Sequence[str]) -> str:
        text = "<br>".join(escape(printable(line)) for line in lines)
        return f'<{tag} style="text-align: left; vertical-align: top">{text}</{tag}>'

    body = ("".join(cell("td" if index else "th", lines) for lines in row) for index, row in enumerate(rows))
    caption = f"<caption>{escape(title)}</caption>" * bool(title)
    # The classes keep MathJax from reading what lies between two dollar signs as a formula.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return start + caption + "".join(f"<tr>{row}</tr>" for row in body) + "</table>"


def _rounded(number: float) -> str:
    return f"{number:.3g}" if number < 999 else f"{number:.0f}"
