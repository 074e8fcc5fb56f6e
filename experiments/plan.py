"""An experiment's command line, its YAML file under experiments/configs, and the runs that it describes."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from experiments.report import Report
from pcfg_torch.corpus import ReadCounts, Sentence
from pcfg_torch.errors import InputError
from pcfg_torch.training import Callback, Config, Run, load_config, train
from pcfg_torch.training.config.schema import SPLITS
from pcfg_torch.training.splits import read_split


class Plan:
    """`plan[key]` reads the file. A run there is a training config, and a variant is its dotted overrides."""

    def __init__(self, file: Path, report: Report, overrides: Sequence[str] = ()) -> None:
        self.report, self._overrides = report, overrides
        self._settings = yaml.safe_load(file.read_bytes())
        self._corpora: dict[str, list[Sentence]] = {}

    def __getitem__(self, key: str) -> Any:
        return self._settings[key]

    def config(self, run: Mapping[str, Any], *variants: Mapping[str, Any]) -> Config:
        changes = {key: value for variant in variants for key, value in variant.items()}
        return load_config(load_config(run, {**changes, "output": None}), self._overrides)

    def sentences(self, config: Config, split: str) -> list[Sentence]:
        """A split of the config's data, read once however many runs share it."""
        key = repr((getattr(config.data, split), config.data.model_dump(exclude=set(SPLITS))))
        if key not in self._corpora:
            self._corpora[key] = read_split(config.data, split, ReadCounts())
        return self._corpora[key]

    def train(self, config: Config, callbacks: Sequence[Callback] = (), **given: Sequence[Sentence]) -> Run:
        """Train in memory. A split that is `given` replaces the config's."""
        data = {split: given[split] if split in given else self.sentences(config, split) for split in SPLITS}
        run = train(config, data=data, callbacks=callbacks)
        print(f"trained {config.model['kind']} in {run.metrics['seconds']:.1f} s", file=sys.stderr)
        return run


def main(experiment: Callable[[Plan], None], module: str, arguments: Sequence[str] | None = None) -> None:
    name = module.rpartition(".")[2]
    parser = argparse.ArgumentParser(f"python -m experiments.{module}", description=experiment.__doc__)
    parser.add_argument("--config", type=Path, default=Path(__file__).parent / "configs" / f"{name}.yaml")
    parser.add_argument("--output", help=f"by default runs/experiments/{name}")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="applied to every training run")
    options = parser.parse_args(arguments)
    try:
        experiment(Plan(options.config, Report(name, options.output), options.overrides))
    except (InputError, OSError, yaml.YAMLError) as error:
        sys.exit(f"error: {error}")
