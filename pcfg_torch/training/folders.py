"""A run's folder: what it holds, and when it may be written."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from pcfg_torch.errors import InputError
from pcfg_torch.models import Model
from pcfg_torch.storage.models import CHECKPOINT_FILE, MODEL_FILE, make_folder, save
from pcfg_torch.storage.tensor_files import read_tensor_file, write_atomically, write_tensor_file
from pcfg_torch.training.reporting import CURVES_FILE, HISTORY_FILE, TENSORBOARD_FOLDER, to_json

CONFIG_FILE, METRICS_FILE = "config.yaml", "metrics.json"

# These say where and how visibly a run goes on, not what it learns, so a resumed run may change them.
_FREE_KEYS = ("output", "device", "training.checkpoint_seconds", "training.tensorboard")


class RunFolder:
    """A run is finished once it has metrics.json, which is written last."""

    def __init__(self, path: Path, config: Mapping[str, Any], overwrite: bool, resume: bool) -> None:
        if overwrite and resume:
            raise InputError("choose one of --overwrite and --resume")
        self.path, self.config = path, config
        used = any(
            (path / name).exists() for name in (CONFIG_FILE, MODEL_FILE, CHECKPOINT_FILE, METRICS_FILE)
        )
        self.resuming = used and resume
        if self.resuming:
            self._check_same_config()
        elif used and not overwrite:
            state = (
                "a run" if (path / METRICS_FILE).exists() else "an unfinished run; --resume goes on with it"
            )
            raise InputError(
                f"this folder holds {state}; --overwrite replaces it, or choose another output", path
            )
        self._begun = self.resuming and (path / CHECKPOINT_FILE).exists()

    def finished(self) -> tuple[dict[str, Any], list[Any]] | None:
        """The metrics and history, if the run being resumed has already ended."""
        if not (self.resuming and (self.path / METRICS_FILE).exists()):
            return None
        try:
            history = self.path / HISTORY_FILE
            lines = history.read_bytes().splitlines() if history.exists() else []
            return json.loads((self.path / METRICS_FILE).read_bytes()), [json.loads(line) for line in lines]
        except ValueError as error:
            raise InputError(
                f"this run's metrics are damaged ({error}); use --overwrite", self.path
            ) from None

    def read_checkpoint(self, corpus: str) -> Any:
        """The state to resume from, if any. `corpus` is a digest of the sentences."""
        if not self._begun:
            return None
        checkpoint = read_tensor_file(self.path / CHECKPOINT_FILE, "checkpoint")
        if checkpoint["corpus"] != corpus:
            raise InputError(
                "the corpus has changed since this checkpoint; restore it, or use --overwrite", self.path
            )
        return checkpoint["state"]

    def write_checkpoint(self, state: Any, corpus: str) -> None:
        self._begin()
        write_tensor_file(self.path / CHECKPOINT_FILE, "checkpoint", {"corpus": corpus, "state": state})

    def write_model(self, model: Model) -> None:
        self._begin()
        save(model, self.path / MODEL_FILE)

    def finish(self, metrics: Mapping[str, Any]) -> None:
        write_atomically(self.path / METRICS_FILE, to_json(metrics, indent=2) + "\n")
        (self.path / CHECKPOINT_FILE).unlink(missing_ok=True)

    def _begin(self) -> None:
        """Clear an old run only when the new one first saves, and its model only by replacing it."""
        if self._begun:
            return
        make_folder(self.path)
        # Written aside first, so that a full disk is found before anything is removed.
        staged = self.path / f".{CONFIG_FILE}.new"
        write_atomically(staged, yaml.safe_dump(dict(self.config), sort_keys=False, allow_unicode=True))
        for name in (METRICS_FILE, CHECKPOINT_FILE, HISTORY_FILE, CURVES_FILE):
            (self.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.path / TENSORBOARD_FOLDER, ignore_errors=True)
        staged.replace(self.path / CONFIG_FILE)
        self._begun = True

    def _check_same_config(self) -> None:
        try:
            old = dict(_flatten(yaml.safe_load((self.path / CONFIG_FILE).read_bytes())))
        except (OSError, yaml.YAMLError, AttributeError):
            raise InputError(
                f"cannot resume without the run's {CONFIG_FILE}; use --overwrite", self.path
            ) from None
        new = dict(_flatten(self.config))
        # A key that only one side has came with another version of pcfg_torch or torch.
        changed = [key for key in new if key in old and old[key] != new[key] and key not in _FREE_KEYS]
        if changed:
            changes = ", ".join(f"{key} was {old[key]!r} and is now {new[key]!r}" for key in changed)
            raise InputError(
                f"cannot resume with another config: {changes}; undo that, or use --overwrite", self.path
            )


def _flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and key != "curriculum":  # Which may be null, so compares as a whole.
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
