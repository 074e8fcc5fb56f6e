"""What a run tells as it goes: progress on standard error, JSON Lines, TensorBoard and learning curves."""

import io
import json
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from pcfg_torch.errors import InputError
from pcfg_torch.files import write_file

HISTORY_FILE, CURVES_FILE, TENSORBOARD_FOLDER = "history.jsonl", "curves.png", "tensorboard"

Row = Mapping[str, Any]

# The names in a row that are neither the loss's terms nor a callback's; a dev figure has a prefix as well.
ROW_KEYS = {"restart", "stage", "epoch", "step", "within_epoch", "sentences", "words", "skipped", "seconds"}
ROW_KEYS |= {"paths", "lr", "log_likelihood", "perplexity", "perplexity_with_end", "epochs", "stopped"}
ROW_KEYS |= {"rest", "perplexity_of_rest", "perplexity_with_end_of_rest"}
_CURVES = ("loss", "dev_perplexity", "dev_perplexity_of_rest", "dev_f1", "dev_directed", "dev_tag_accuracy")
_SHOWN = ("dev_loss", "dev_perplexity", "dev_perplexity_with_end", *_CURVES[2:], "lr")
_EPOCH_SECONDS, _TASK_SECONDS = 2.0, 30.0  # The least time between lines, for epochs and within a task.


class Reporter:
    """Keeps the history's rows. With no folder and no progress, that is all it does."""

    def __init__(self, folder: Path | None = None, progress: bool = False, tensorboard: bool = False) -> None:
        if tensorboard and not find_spec("tensorboard"):
            raise InputError("training.tensorboard needs TensorBoard: pip install 'pcfg_torch[tensorboard]'")
        self.folder, self.progress, self.tensorboard = folder, progress, tensorboard
        self.history: list[Row] = []
        self._bar: Any = None
        self._writers: dict[int, Any] = {}
        self._printed_at = -math.inf

    def __enter__(self) -> Self:
        if self.progress and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
            self._bar = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()
        for writer in self._writers.values():
            writer.close()

    def say(self, text: str) -> None:
        if self.progress:
            print(text, file=sys.stderr, flush=True)
            self._printed_at = time.monotonic()

    @contextmanager
    def task(self, title: str, total: int | None = None, done: float = 0) -> Iterator[Callable[..., None]]:
        """Show some work; call what this gives as its `total` parts get done."""
        bar, started = self._bar, time.monotonic()
        shown = bar and bar.add_task(title, total=total, completed=done)

        def advance(parts: float = 1) -> None:
            nonlocal done
            done += parts
            if bar:
                bar.update(shown, completed=done)
            elif self.progress and time.monotonic() - max(started, self._printed_at) > _TASK_SECONDS:
                self.say(f"{title}: {done / total:.0%}" if total else f"{title}: {done:,} so far")

        try:
            yield advance
        finally:
            if bar:
                bar.remove_task(shown)

    def show(self, title: str, row: Row, last: bool) -> None:
        """Print a row's figures, unless it follows hard on the one before."""
        if last or time.monotonic() - self._printed_at > _EPOCH_SECONDS:
            own = [key for key in row if key not in ROW_KEYS and not key.startswith("dev_")]
            repeated = "dev_loss" if own == ["loss"] and "dev_perplexity" in row else None
            keys = [
                key for key in (*own, *_SHOWN) if key != repeated and isinstance(row.get(key), int | float)
            ]
            values = "".join(f"  {key} {row[key]:.5g}" for key in keys)
            skipped = f"  ({row['skipped']:,} sentences with no parse skipped)" if row.get("skipped") else ""
            if row.get("dev_skipped"):
                skipped += f"  ({row['dev_skipped']:,} dev sentence(s) have no parse)"
            step = f", step {row['step']}" if "step" in row else ""
            self.say(f"{title}, epoch {row['epoch']}{step}:{values}{skipped}")

    def record(self, row: Row) -> None:
        self.history.append(row)
        if self.folder is None:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with open(self.folder / HISTORY_FILE, "a", encoding="utf-8") as file:
                file.write(to_json(row) + "\n")
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}", self.folder / HISTORY_FILE) from None
        if self.tensorboard:
            self._write_scalars(self.folder / TENSORBOARD_FOLDER, row)

    def replay(self, history: Sequence[Row]) -> None:
        """Go back to a checkpoint's history; later epochs are about to be run again."""
        self.history = list(history)
        if self.folder:
            write_file(self.folder / HISTORY_FILE, "".join(to_json(row) + "\n" for row in history))
        self.say(f"resuming after {sum('within_epoch' not in row for row in history)} epoch(s)")

    def interrupted(self, saved: bool) -> None:
        if saved:
            self.say(f"interrupted: saved a checkpoint in {self.folder}; go on with --resume")

    def _write_scalars(self, folder: Path, row: Row) -> None:
        from torch.utils.tensorboard import SummaryWriter

        place = row.get("step", row["epoch"])
        if (restart := row["restart"]) not in self._writers:
            self._writers[restart] = SummaryWriter(folder / f"start-{restart}", purge_step=place)
        for key, value in row.items():
            if isinstance(value, float):
                self._writers[restart].add_scalar(key, value, place)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which what is not finite is null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def plot_curves(histories: Mapping[str, Sequence[Row]], path: Path) -> None:
    """A panel for each measure and a line for each start of each run. Without matplotlib there is no plot."""
    lines: dict[str, list[Row]] = {}
    for name, history in histories.items():
        several = any(row["restart"] for row in history)
        for row in history:
            label = f"{name} start {row['restart'] + 1}".strip() if several else name
            lines.setdefault(label, []).append(row)
    if not find_spec("matplotlib") or all(len(rows) < 2 for rows in lines.values()):
        return
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    every = [row for rows in lines.values() for row in rows]
    keys = [key for key in _CURVES if any(_is_finite(row.get(key)) for row in every)]
    if not keys:
        return
    unit = "step" if all("step" in row for row in every) else "epoch"
    figure = Figure(figsize=(5 * len(keys), 3.6), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), squeeze=False)[0], keys, strict=True):
        for label, rows in lines.items():
            rows = [row for row in rows if _is_finite(row.get(key))]
            values = [row[unit] for row in rows], [row[key] for row in rows]
            axes.plot(*values, marker="." if len(rows) < 30 else "", label=label.replace("$", r"\$"))
        axes.set(xlabel=unit, ylabel="training loss, nats a word" if key == "loss" else key.replace("_", " "))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    if 1 < len(lines) <= 10:
        figure.axes[0].legend(frameon=False, fontsize="small")
    figure.savefig(image := io.BytesIO(), format="png", dpi=120)
    write_file(path, image.getvalue())
