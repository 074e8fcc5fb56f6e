"""A run's folder: what it holds, and when it may be written."""

import json
import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

import filelock
import yaml

from pcfg_torch.errors import InputError
from pcfg_torch.files import check_replaceable, copy_permissions, remove_partial, write_file
from pcfg_torch.models import Model
from pcfg_torch.storage import migrations
from pcfg_torch.storage.models import CHECKPOINT_FILE, MODEL_FILE, REPLACEMENT_FOLDER, make_folder, save
from pcfg_torch.storage.tensor_files import read_tensor_file, write_tensor_file
from pcfg_torch.training.config import Config, load_config
from pcfg_torch.training.config.schema import TrainingConfig
from pcfg_torch.training.reporting import CURVES_FILE, HISTORY_FILE, TENSORBOARD_FOLDER, to_json

CONFIG_FILE, METRICS_FILE = "config.yaml", "metrics.json"
TEACHERS_FOLDER = "teachers"  # Each is a run of its own.
_LOCK_FILE, _LEASE_FILE, _LEASE_SECONDS = ".lock", ".lease", 60.0
# A run's files, each with the kind of input that it may replace.
_KINDS = dict.fromkeys([HISTORY_FILE, CURVES_FILE, METRICS_FILE])
_KINDS |= {CONFIG_FILE: "config", MODEL_FILE: "model", CHECKPOINT_FILE: "checkpoint"}

_log = logging.getLogger(__name__)

# These say where and how visibly a run goes on, not what it learns, so a resumed run may change them.
_FREE_KEYS = {"output", "device", "backend", "training.checkpoint_seconds", "training.tensorboard"}
_WHOLE = (
    "curriculum",
    "split",
    "scheduler",
    "biases",
)  # Sections that may be null are compared as one value.


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep other runs out of a folder, for as long as this process lives."""
    new_folders = [folder for folder in (path, *path.parents) if not folder.exists()]
    make_folder(path)
    try:
        lock = _lock(path)
    except filelock.Timeout:
        raise InputError(
            "another run is using this folder; wait for it, or choose another output", path
        ) from None
    try:
        _promote_replacement(path)  # In case a kill cut that short.
        for folder, name in product((path, path / REPLACEMENT_FOLDER), _KINDS):
            remove_partial(folder / name)
        yield
    finally:
        if not any((path / REPLACEMENT_FOLDER / name).exists() for name in (CHECKPOINT_FILE, METRICS_FILE)):
            _discard_replacement(path)
        with suppress(OSError):
            (path / _LOCK_FILE).unlink()
        if lock:
            lock.release()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()


def _lock(folder: Path) -> filelock.BaseFileLock | None:
    """The system's lock, which goes with its process; or else a lease, which runs out unless it is renewed.

    filelock's own fallback would never let go of a job that was killed on another host.
    """
    lock = filelock.FileLock(folder / _LOCK_FILE, fallback_to_soft=False)
    renewal = _LEASE_SECONDS / 10
    lease = filelock.SoftFileLease(
        folder / _LEASE_FILE, lease_duration=_LEASE_SECONDS, heartbeat_interval=renewal
    )
    for each, seconds in ((lock, 0.0), (lease, _LEASE_SECONDS + 2 * renewal)):
        if seconds and os.path.exists(each.lock_file):
            _log.info(
                "%s", f"{folder}: waiting up to {seconds:.0f} s to see whether the run that holds it is alive"
            )
        try:
            each.acquire(timeout=seconds)
            return each
        except filelock.Timeout:  # which is an OSError too
            raise
        except (OSError, NotImplementedError):  # There is no such lock here, or the folder is read-only.
            continue
    return None


def config_to_resume(config: Config, path: Path) -> Config:
    """The config, less what an upgrade has changed in it since the run began."""
    if (stored := _stored_config(path)) is None:  # `RunFolder` reports this.
        return config
    given = dict(_flatten(config.model_dump()))
    return load_config(config, migrations.as_begun(stored, given, load_config("neural").model["biases"]))


class RunFolder:
    """A run is finished once it has metrics.json, which is written last.

    A run that overwrites another works in a subfolder until it has finished. `path` is where it works.
    """

    def __init__(self, path: Path, config: Config, overwrite: bool, resume: bool) -> None:
        if overwrite and resume:
            raise InputError("choose one of --overwrite and --resume")
        used = any(
            (path / name).exists() for name in (CONFIG_FILE, MODEL_FILE, CHECKPOINT_FILE, METRICS_FILE)
        )
        replacing = (used and overwrite) or (path / REPLACEMENT_FOLDER / CHECKPOINT_FILE).exists()
        self.output, self.config = path, config
        self.path = path / REPLACEMENT_FOLDER if replacing else path
        self.resuming = used and resume
        if self.resuming:
            self._check_same_config()
        elif used and not overwrite:
            finished = (self.path / METRICS_FILE).exists()
            state = "a run" if finished else "an unfinished run; --resume goes on with it"
            raise InputError(
                f"this folder holds {state}; --overwrite replaces it, or choose another output", path
            )
        self._begun = self.resuming and (self.path / CHECKPOINT_FILE).exists()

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
        for name, kind in _KINDS.items():  # The corpus has been read, and nothing is written yet.
            check_replaceable(self.output / name, kind)
        if not self._begun:
            return None
        checkpoint = read_tensor_file(self.path / CHECKPOINT_FILE, "checkpoint")
        if checkpoint["corpus"] != corpus:
            raise InputError(
                "the corpus has changed since this checkpoint; restore it, or use --overwrite", self.path
            )
        return migrations.checkpoint(checkpoint["state"])

    def write_checkpoint(self, state: Any, corpus: str) -> None:
        self._begin()
        try:
            write_tensor_file(self.path / CHECKPOINT_FILE, "checkpoint", {"corpus": corpus, "state": state})
        except TypeError as error:
            remedy = "a callback's or scheduler's state_dict may hold only JSON values and tensors"
            raise InputError(f"cannot write a checkpoint ({error}); {remedy}", self.path) from None

    def write_model(self, model: Model) -> None:
        self._begin()
        save(model, self.path / MODEL_FILE)

    def finish(self, metrics: Mapping[str, Any]) -> None:
        write_file(self.path / METRICS_FILE, to_json(metrics, indent=2) + "\n")
        (self.path / CHECKPOINT_FILE).unlink(missing_ok=True)
        _promote_replacement(self.output)

    def _begin(self) -> None:
        """Nothing is written until the run first saves, so that a mistaken config leaves nothing behind."""
        if not self._begun:
            make_folder(self.path)
            _clear(self.path)
            write_file(self.path / CONFIG_FILE, self.config.to_yaml(), "config")
            self._begun = True

    def _check_same_config(self) -> None:
        if (stored := _stored_config(self.path)) is None:
            raise InputError(f"cannot resume without the run's {CONFIG_FILE}; use --overwrite", self.path)
        defaults = dict(_flatten(TrainingConfig().model_dump(), "training."))
        found = migrations.changes(stored, dict(_flatten(self.config.resolved())), defaults).items()
        if changes := ", ".join(
            f"{key} was {old!r} and is now {new!r}" for key, (old, new) in found if key not in _FREE_KEYS
        ):
            raise InputError(
                f"cannot resume with another config: {changes}; undo that, give this folder's {CONFIG_FILE} "
                "as the config, or use --overwrite",
                self.path,
            )


def _clear(folder: Path) -> None:
    """Remove a run's files, but for its config and model, which go only by being replaced."""
    for name in (METRICS_FILE, CHECKPOINT_FILE, HISTORY_FILE, CURVES_FILE):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / TENSORBOARD_FOLDER, ignore_errors=True)


def _promote_replacement(folder: Path) -> None:
    """Move a finished replacement over the old run. This needs no space, and may be repeated if cut short."""
    replacement = folder / REPLACEMENT_FOLDER
    if not (replacement / METRICS_FILE).exists():
        return
    if (replacement / CONFIG_FILE).exists():
        for name in _KINDS:
            copy_permissions(folder / name, replacement / name)
        _clear(folder)
    for name in (CONFIG_FILE, MODEL_FILE, HISTORY_FILE, CURVES_FILE, TENSORBOARD_FOLDER, METRICS_FILE):
        with suppress(FileNotFoundError):
            (replacement / name).replace(folder / name)
    _discard_replacement(folder)


def _discard_replacement(folder: Path) -> None:
    replacement = folder / REPLACEMENT_FOLDER
    with suppress(OSError):
        _clear(replacement)
        for name in (CONFIG_FILE, MODEL_FILE):
            (replacement / name).unlink(missing_ok=True)
        replacement.rmdir()


def _stored_config(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, yaml.YAMLError, AttributeError):
        return dict(_flatten(yaml.safe_load((folder / CONFIG_FILE).read_bytes())))
    return None


def _flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and key not in _WHOLE:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
