"""The tables and plots that an experiment leaves in its folder under runs/."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pcfg_torch.files import write_file

Row = Mapping[str, Any]


class Report:
    """Writes to `output`, by default runs/experiments/NAME."""

    def __init__(self, name: str, output: str | Path | None = None) -> None:
        self.folder = Path(output or Path("runs", "experiments", name))
        self.folder.mkdir(parents=True, exist_ok=True)

    def table(self, rows: Sequence[Row], name: str = "table", digits: int = 1) -> None:
        """Print the rows as Markdown and save them as NAME.md. Keys are columns; a missing cell is blank."""
        columns = list(dict.fromkeys(column for row in rows for column in row))
        lines = [columns, ["---"] * len(columns), *([row.get(column) for column in columns] for row in rows)]
        text = "".join(f"| {' | '.join(_cell(value, digits) for value in line)} |\n" for line in lines)
        write_file(self.folder / f"{name}.md", text)
        print(text, flush=True)

    @contextmanager
    def figure(
        self, name: str = "plot", rows: int = 1, columns: int = 1, width: float = 5.5
    ) -> Iterator[Any]:
        """Give the axes of a grid of panels, as `plt.subplots` does, and save NAME.png on leaving."""
        style = {"axes.spines.top": False, "axes.spines.right": False}
        with matplotlib.rc_context(style):  # type: ignore[arg-type]
            figure = Figure(figsize=(width * columns, 3.8 * rows), layout="constrained")
            yield figure.subplots(rows, columns)
            figure.savefig(self.folder / f"{name}.png", dpi=130)


def grouped_bars(axes: Axes, groups: Sequence[str], series: Mapping[str, Sequence[float | None]]) -> None:
    """One group of bars a name in `groups`, one colour a series. None leaves a gap."""
    width = 0.8 / len(series)
    for place, (label, values) in enumerate(series.items()):
        heights = np.array(values, dtype=float)
        axes.bar(np.arange(len(groups)) - 0.4 + (place + 0.5) * width, heights, width, label=label)
    axes.set_xticks(range(len(groups)), groups)
    axes.margins(y=0.25)  # room for the legend
    axes.legend(ncols=3, fontsize="small", frameon=False, loc="upper center")


def _cell(value: Any, digits: int) -> str:
    if value is None:
        return ""
    if isinstance(value, list | tuple):
        return ", ".join(_cell(item, digits) for item in value)
    if isinstance(value, float):
        return f"{value:,.{digits}f}"
    return f"{value:,}" if isinstance(value, int) else str(value).replace("|", r"\|")
