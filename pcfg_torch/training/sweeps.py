"""Seeds and grids: a run for each combination, and a table of means and deviations."""

import hashlib
import itertools
import json
import math
import re
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from pcfg_torch.errors import InputError
from pcfg_torch.files import write_file
from pcfg_torch.inference import SentenceLike
from pcfg_torch.training import distributed
from pcfg_torch.training.callbacks import Callback
from pcfg_torch.training.config.files import ConfigLike, Overrides, load_config
from pcfg_torch.training.config.schema import Config
from pcfg_torch.training.folders import RunFolder
from pcfg_torch.training.reporting import CURVES_FILE, plot_curves, to_json
from pcfg_torch.training.runs import settled, train
from pcfg_torch.training.summaries import MEASURES, format_table, measure


@dataclass(frozen=True, repr=False)
class Sweep:
    """The results of a grid; `str` is their table.

    Attributes:
        runs: for each run its `settings` (the grid's values), `folder`, `metrics` and `history`.
        rows: for each combination apart from the seed, its `settings` and `scores`; each score, such as
            "test f1", has its `mean`, its sample `deviation` and every seed's `values`.
    """

    runs: list[dict[str, Any]]
    rows: list[dict[str, Any]]

    def __repr__(self) -> str:
        table = []
        for row in self.rows:
            settings = {k: json.dumps(v, ensure_ascii=False).strip('"') for k, v in row["settings"].items()}
            scores = {k: _cell(v, 4 if k == "train loss" else 2) for k, v in row["scores"].items()}
            table.append({**settings, "runs": row["runs"], **scores})
        return format_table(table)


def sweep(
    config: ConfigLike,
    overrides: Overrides = (),
    *,
    data: Mapping[str, Iterable[SentenceLike]] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Sweep:
    """Train every combination in the config's `grid`, each in a folder under `output`. See `train`."""
    config = load_config(config, overrides)
    root = config.folder()
    members = _members(config, root)  # Every config and folder is checked before the first run starts.
    for _, member in members.values():
        if member.output:
            RunFolder(Path(member.output), settled(member, resume), overwrite, resume)
    sentences = {split: list(values) for split, values in (data or {}).items()}
    runs, histories = [], {}
    run_one = partial(train, overwrite=overwrite, resume=resume, progress=progress, callbacks=callbacks)
    with distributed.process_group(config.device):
        first = distributed.rank() == 0
        for number, (name, (settings, member)) in enumerate(members.items(), 1):
            if progress and first:
                print(f"run {number} of {len(members)}: {name}", file=sys.stderr)
            run = run_one(member, data=sentences)
            runs.append({"settings": settings, "folder": member.output, "metrics": run.metrics})
            histories[name] = run.history
    rows = _summarize(runs)
    result = Sweep(
        [run | {"history": each} for run, each in zip(runs, histories.values(), strict=True)], rows
    )
    if root and first:
        write_file(root / "sweep.json", to_json({"rows": rows, "runs": runs}, indent=2) + "\n")
        write_file(root / "sweep.md", f"{result}\n")
        plot_curves(histories, root / f"sweep_{CURVES_FILE}")
    return result


def _members(config: Config, root: Path | None) -> dict[str, tuple[dict[str, Any], Config]]:
    base = config.model_dump(exclude_unset=True, exclude={"grid"})
    members = {}
    for values in itertools.product(*config.grid.values()):
        settings = dict(zip(config.grid, values, strict=True))
        name = ",".join(f"{key}={_slug(value)}" for key, value in settings.items()) or "run"
        if name in members:
            raise InputError(f"the grid has {name} twice")
        members[name] = settings, load_config(base, settings | {"output": root and root / name})
    return members


def _slug(value: Any) -> str:
    """A value as part of a folder's name."""
    text = value if isinstance(value, str) else json.dumps(value)
    if re.fullmatch(r"[\w.+-]{1,40}", text):
        return text
    return re.sub(r"[^\w.+-]+", "_", text)[-30:] + hashlib.sha256(ascii(text).encode()).hexdigest()[:6]


def _summarize(runs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for run in runs:
        settings = {key: value for key, value in run["settings"].items() if key != "seed"}
        groups.setdefault(json.dumps(settings), []).append(run["metrics"])
    shown = [key for key in MEASURES if key not in ("precision", "recall")]
    measures = [("train", "loss"), *itertools.product(("dev", "test"), shown)]
    rows = []
    for key, group in groups.items():
        scores = {}
        for split, name in measures:
            if all(name in metrics.get(split, {}) for metrics in group):
                values = [measure(metrics[split], name) for metrics in group]
                spread = len(values) > 1 and all(map(math.isfinite, values))
                deviation = statistics.stdev(values) if spread else None
                scores[f"{split} {name}"] = {
                    "mean": statistics.fmean(values),
                    "deviation": deviation,
                    "values": values,
                }
        rows.append({"settings": json.loads(key), "runs": len(group), "scores": scores})
    return rows


def _cell(score: Mapping[str, Any], digits: int) -> str:
    deviation = "" if score["deviation"] is None else f" ± {score['deviation']:.{digits}f}"
    return f"{score['mean']:.{digits}f}{deviation}"
