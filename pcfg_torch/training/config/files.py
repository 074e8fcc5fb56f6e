"""Reading configs: YAML, `extends`, and `key=value` overrides."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from pcfg_torch.errors import InputError
from pcfg_torch.files import note_input
from pcfg_torch.locations import find_config
from pcfg_torch.training.config.checks import keys_of_kind, validate
from pcfg_torch.training.config.schema import SPLITS, Config

ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]
Overrides = Iterable[str] | Mapping[str, Any]

_MAX_DEPTH = 50
_PATH_KEYS = (
    "output",
    "teacher",
    "training.init_from",
    "training.word_vectors",
    *(f"data.{each}" for each in SPLITS),
)


def load_config(source: ConfigLike, overrides: Overrides = ()) -> Config:
    """A validated config from a file, a shipped config's name, a dict or another config.

    `overrides` are strings such as `"model.nonterminals=8"`, or a dict with such dotted keys.
    """
    file = None
    if isinstance(source, Config):
        raw = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        raw = _inherit(copy.deepcopy(dict(source)), Path(), ())
    else:
        file = find_config(Path(source))
        raw = {"output": f"runs/{file.stem}"} | _read(file, ())
    if isinstance(overrides, str):
        overrides = [overrides]
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    written = copy.deepcopy(raw)
    # Kinds go first, because a change of kind drops the keys that the new kind lacks.
    for key, value in sorted(pairs, key=lambda pair: not pair[0].endswith(".kind")):
        for part in reversed(key.split(".", 1 if key.startswith("grid.") else -1)):
            value = {part: value}
        if key == "seed" and isinstance(raw.get("grid"), dict):
            raw["grid"].pop("seed", None)
        raw = _merge(raw, value)
    try:
        config = validate(_seeds_to_grid(raw))
        for index in range(len(config.teacher)):
            teacher_config(config, index)
        return config
    except InputError as error:
        raise InputError(str(error), None if _is_valid(written) else file) from None


def teacher_config(config: Config, index: int) -> Config | None:
    """That of a teacher which is yet to be trained. It reads no files, and its seed follows the run's."""
    if not (own := config.teacher[index].model_extra):
        return None
    try:
        if (teacher := load_config(own)).grid:
            raise InputError("it has a grid or several seeds; list it once for each")
    except RecursionError:
        raise InputError("a teacher's config is its own teacher") from None
    except InputError as error:
        raise InputError(f"teacher {index + 1}: {str(error).rpartition(': teacher ')[2]}") from None
    return within(config, teacher, {"seed": teacher.seed + 100 * config.seed + index})


def within(run: Config, teacher: Config, changes: Mapping[str, Any]) -> Config:
    """A config that is handed a run's sentences, and works where the run does."""
    data: dict[str, Any] = {
        **{split: [] for split in SPLITS},
        "split": None,
        "partial": False,
        "cleaning": run.data.cleaning,
    }
    shared = {"data": teacher.data.model_copy(update=data), "device": run.device, "backend": run.backend}
    return teacher.model_copy(update={**shared, **changes})


def _is_valid(raw: dict[str, Any]) -> bool:
    try:
        validate(_seeds_to_grid(raw))
    except InputError:
        return False
    return True


def _read(file: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if file.resolve() in children:
        raise InputError("this config extends itself", file)
    note_input(file, "config")
    try:
        raw = yaml.load(content := file.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        advice = "; use plain spaces, not tabs or no-break spaces" * bool(re.search(b"\t|\xc2\xa0", content))
        raise InputError(f"not valid YAML: {error.problem}{advice}", file, line) from None
    except yaml.YAMLError:
        raise InputError("not UTF-8 text; save the config as UTF-8", file) from None
    if not isinstance(raw, dict):
        raise InputError("a config must be a mapping with keys such as model, data and output", file)
    return _inherit(raw, file.parent, (*children, file.resolve()))


def _inherit(raw: dict[str, Any], folder: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if (name := raw.pop("extends", None)) is None:
        return _merge({}, raw)
    beside = [path for path in (folder / str(name), folder / f"{name}.yaml") if path.is_file()]
    # A user's em.yaml may extend the shipped em.
    parent = next((path for path in beside if path.resolve() not in children[-1:]), None)
    try:
        parent = parent or find_config(str(name))
    except InputError as error:
        raise InputError(f"extends {error}", children[-1] if children else None) from None
    inherited = _read(parent, children)
    inherited.pop("output", None)  # Two configs must not share a run folder by accident.
    return _merge(inherited, raw)


def _merge(base: dict[str, Any], changes: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    merged = dict(base)
    if section in ("model", "optimizer") and changes.get("kind", base.get("kind")) != base.get("kind"):
        accepted = keys_of_kind(section, str(changes["kind"]))
        merged = {key: value for key, value in base.items() if key in accepted}
    if section == "scheduler" and changes.get("kind", base.get("kind")) != base.get("kind"):
        merged = {}
    for key, value in changes.items():
        if not section and key in ("model", "optimizer") and isinstance(value, str):
            value = {"kind": value}
        old = merged.get(key)
        if section == "biases":  # A number stands for the weight, and leaves the other keys.
            old, value = ({"weight": each} if type(each) in (int, float) else each for each in (old, value))
        if isinstance(value, Mapping) and isinstance(old, dict) and not (key in SPLITS and "path" in value):
            value = _merge(old, value, key)
        merged[key] = value
    return merged


def _seeds_to_grid(raw: dict[str, Any]) -> dict[str, Any]:
    """`seed: [0, 1, 2]` and `seed=0,1,2` are short for a grid over seeds."""
    seeds = raw.get("seed")
    if isinstance(seeds, str) and re.fullmatch(r"\d+(,\d+)+", seeds):
        seeds = [int(seed) for seed in seeds.split(",")]
    return _merge(raw, {"seed": 0, "grid": {"seed": seeds}}) if isinstance(seeds, list) else raw


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"the override {text!r} is not of the form key=value, such as training.epochs=5")
    if key in (*_PATH_KEYS, "data.column") and not re.match(r"\[|\{\w+:|(null)?$", value):
        return key, value  # A path such as 007 or "a #1" stays as it was typed.
    try:
        return key, yaml.load(value, _Loader)
    except yaml.YAMLError:
        return key, value


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number and dates as text, and refuses a key that is given twice and endless nesting."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        mark = self.peek_event().start_mark
        self._depth += 1
        node = super().compose_node(parent, index) if self._depth <= _MAX_DEPTH else None
        self._depth -= 1
        if node is None or node.end_mark is None:  # An alias within its own anchor has no end yet.
            raise yaml.MarkedYAMLError(None, None, f"it nests more than {_MAX_DEPTH} levels deep", mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
