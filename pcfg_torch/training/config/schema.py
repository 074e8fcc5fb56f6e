"""What a config may say. docs/configs.md describes each key."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from pcfg_torch.base_model import Model
from pcfg_torch.corpus import Cleaning
from pcfg_torch.corpus.tree import MAX_DEPTH
from pcfg_torch.kernels.backend import Backend
from pcfg_torch.locations import data_folder
from pcfg_torch.storage.kinds import find_model_class
from pcfg_torch.training.optimizers import optimizer_options

Count = Annotated[int, Field(ge=1)]
SPLITS = ("train", "dev", "test", "unlabelled")


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Source(Section):
    """Some files of one corpus. What is None, and any cleaning option left out, comes from `data`."""

    path: str | list[str]
    dependencies: str | list[str] | None = None
    format: str | None = None
    column: str | None = None
    encoding: str | None = None
    cleaning: dict[str, Any] = {}
    partial: bool | None = None
    sample: Count | None = None  # so many of its sentences, drawn by the run's seed


def _as_sources(value: Any) -> Any:
    return [item if isinstance(item, dict | Source) else {"path": str(item)} for item in _as_list(value)]


Sources = Annotated[list[Source], BeforeValidator(_as_sources)]


class HeldOut(Section):
    """How much of `train` becomes dev and test: a fraction, or from 1 up a number of sentences."""

    dev: float = Field(default=0, ge=0)
    test: float = Field(default=0, ge=0)
    seed: int = 0  # Its own, so that runs with other seeds share the split.

    @field_validator("dev", "test")
    @classmethod
    def _check_size(cls, size: float) -> float:
        if size > 1 and size % 1:
            raise ValueError(f"{size} is neither a fraction under 1 nor a whole number of sentences")
        return size


class DataConfig(Section):
    train: Sources = []
    dev: Sources = []
    test: Sources = []
    unlabelled: Sources = []
    unlabelled_weight: float = Field(default=1.0, gt=0)
    partial: bool = False
    substitutes: int = Field(default=0, ge=0)
    split: HeldOut | None = None
    format: str | None = None
    column: str | None = None
    encoding: str = "utf-8"
    skip_bad: bool = False
    max_depth: Count = MAX_DEPTH
    cleaning: Cleaning = Cleaning()
    train_min_length: Count = 1
    train_max_length: Count | None = None
    repeats: Literal["all", "sqrt", "once"] = "all"

    def cleaning_of(self, source: Source) -> Cleaning:
        return Cleaning.model_validate(self.cleaning.model_dump() | source.cleaning)


class Curriculum(Section):
    """The first epoch takes sentences of up to `start` words, and each later one `step` words more."""

    start: Count
    step: Count = 1


class Plugin(Section):
    """A class, by its `kind` alone or with the arguments of its constructor."""

    model_config = ConfigDict(extra="allow")

    kind: str

    @model_validator(mode="before")
    @classmethod
    def _check_values(cls, value: Any) -> Any:
        try:
            return {"kind": value} if isinstance(value, str) else to_jsonable_python(value)
        except PydanticSerializationError:
            raise ValueError("a config holds only names, numbers, text and lists, not objects") from None

    @property
    def options(self) -> dict[str, Any]:
        return {key: expand(value) for key, value in (self.model_extra or {}).items()}


class Scheduler(Plugin):
    every: Literal["step", "epoch"] = "step"


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_names(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


PathText = Annotated[Annotated[str, Field(min_length=1)] | None, BeforeValidator(_as_text)]


class TeacherConfig(Section):
    """A `run` that is done, or else a config of its own, which is trained first on this run's sentences."""

    model_config = ConfigDict(extra="allow")

    run: PathText = None
    gives: Literal["brackets", "heads"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_a_path(cls, value: Any) -> Any:
        return {"run": value} if isinstance(value, str | os.PathLike) else value

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if bool(self.run) == bool(self.model_extra):
            raise ValueError("a teacher is a run's path, or else a config such as {extends: neural}")
        return self


class TrainingConfig(Section):
    epochs: int = Field(default=20, ge=0)
    max_steps: Count | None = None
    objective: str | None = None
    learn_from: Annotated[
        list[Literal["tree", "brackets", "heads", "tags"]] | None, BeforeValidator(_as_names)
    ] = None
    rounds: Count | None = None
    teacher_epochs: Count | None = None
    distil: Literal["marginals", "parses"] = "marginals"
    tolerance: float = Field(default=0.0, ge=0)
    patience: Count | None = None
    dev_every_steps: Count | None = None
    batch_size: Count | None = None
    batch_cells: Count | None = None
    accumulate: Count = 1
    curriculum: Curriculum | None = None
    clip: float | None = Field(default=None, gt=0)
    lr_decay: Literal["linear"] | None = None
    temperature: float = Field(default=1.0, gt=0)
    warmup_steps: int = Field(default=0, ge=0)
    scheduler: Scheduler | None = None
    mixed_precision: Literal["bfloat16", "float16"] | None = None
    init_from: PathText = None
    word_vectors: PathText = None
    callbacks: Annotated[list[Plugin], BeforeValidator(_as_list)] = []
    restarts: Count = 1
    trial_epochs: Count | None = None
    choose_by: Literal["train", "dev"] | None = None
    skip_unparsable: bool = False
    length_limit: Count | None = None
    evaluate_every: Count | None = None
    checkpoint_seconds: float = Field(default=60.0, ge=0)
    tensorboard: bool = False


class EvaluationConfig(Section):
    protocol: str | None = None
    decoder: str | None = None
    given_tags: bool = False
    likelihood: bool | None = None


class Config(Section):
    """A validated config; `load_config` makes one. `model` and `optimizer` hold the keys as given."""

    model: dict[str, Any]
    optimizer: dict[str, Any] = {}
    data: DataConfig = DataConfig()
    training: TrainingConfig = TrainingConfig()
    evaluation: EvaluationConfig = EvaluationConfig()
    teacher: Annotated[list[TeacherConfig], BeforeValidator(_as_list)] = []
    output: PathText = None
    seed: int = 0
    device: str = "cpu"
    backend: str = "auto"
    dtype: Literal["float32", "float64"] | None = None
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}

    @field_validator("model")
    @classmethod
    def _check_kind(cls, section: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(section.get("kind"), str):
            raise ValueError("it needs a kind, such as `kind: pcfg`")
        return section

    @field_validator("backend")
    @classmethod
    def _check_backend(cls, name: str) -> str:
        Backend.parse(name)
        return name

    def model_class(self) -> type[Model]:
        return find_model_class(self.model["kind"])

    def folder(self) -> Path | None:
        return Path(expand(self.output)).expanduser() if self.output else None

    def settings(self) -> Any:
        """The `model` section as its class's `Settings`."""
        given = {key: expand(value) for key, value in self.model.items() if key != "kind"}
        return self.model_class().Settings.model_validate(given)

    def optimizer_section(self) -> dict[str, Any]:
        return {"kind": self.model_class().default_optimizer} | self.optimizer

    def resolved(self) -> dict[str, Any]:
        """Every key with its value, defaults included: enough to repeat the run."""
        optimizer = self.optimizer_section()
        resolved = self.model_dump(mode="json") | {
            "model": {"kind": self.model["kind"], **self.settings().model_dump(mode="json")},
            "optimizer": {"kind": optimizer["kind"], **optimizer_options(optimizer["kind"]), **optimizer},
        }
        for split in SPLITS:
            sources = [source.model_dump(exclude_defaults=True) for source in getattr(self.data, split)]
            resolved["data"][split] = [each if len(each) > 1 else each["path"] for each in sources] or None
        resolved["teacher"] = [each.model_dump(exclude_none=True) for each in self.teacher] or None
        return json.loads(json.dumps(resolved, default=str))

    def to_yaml(self) -> str:
        """`resolved`, as a config file."""
        return yaml.safe_dump(self.resolved(), sort_keys=False, allow_unicode=True)


def expand(value: Any) -> Any:
    """Replace `${PCFG_DATA}` in a string, or in a list of them, by the data folder."""
    if isinstance(value, list):
        return [expand(item) for item in value]
    if not (isinstance(value, str) and "PCFG_DATA" in value):
        return value
    folder = str(data_folder())
    return value.replace("${PCFG_DATA}", folder).replace("$PCFG_DATA", folder)
