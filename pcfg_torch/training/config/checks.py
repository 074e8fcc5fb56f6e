"""Validating a config, with messages that name the key and suggest the right one."""

import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from torch import Tensor

from pcfg_torch.corpus import Cleaning
from pcfg_torch.errors import InputError
from pcfg_torch.inference import choose_decoder
from pcfg_torch.spelling import suggestion
from pcfg_torch.storage.kinds import find_model_class
from pcfg_torch.training.annotation import learnable
from pcfg_torch.training.callbacks import callback_class
from pcfg_torch.training.config.schema import SPLITS, Config, Plugin
from pcfg_torch.training.optimizers import GROUPS, optimizer_options
from pcfg_torch.training.schedules import LENGTH_KEYS, scheduler_class
from pcfg_torch.training.scoring import choose_protocol


def keys_of_kind(section: str, kind: str) -> list[str]:
    """The keys that a kind of model or optimizer takes."""
    return list(_keys(find_model_class(kind).Settings) if section == "model" else optimizer_options(kind))


def validate(raw: Mapping[str, Any]) -> Config:
    known = ["extends", "model.kind", "optimizer.kind", *_keys(Config)]
    for section in ("model", "optimizer"):
        with suppress(InputError, KeyError, TypeError):  # These only improve suggestions.
            known += [f"{section}.{key}" for key in keys_of_kind(section, raw[section]["kind"])]

    def checked(make: Callable[..., Any], *arguments: Any, under: Sequence[str] = ()) -> Any:
        try:
            return make(*arguments)
        except ValidationError as error:
            problems = [_explain(problem, under, known) for problem in error.errors()]
            raise InputError("\n".join(dict.fromkeys(problems))) from None

    # A heading with nothing under it is an empty section.
    sections = ("optimizer", "data", "training", "evaluation", "grid")
    config = checked(
        Config.model_validate, {k: v for k, v in raw.items() if v is not None or k not in sections}
    )
    settings = checked(config.settings, under=["model"])
    for split in SPLITS:
        for source in getattr(config.data, split):
            known += [f"data.{split}.cleaning.{key}" for key in _keys(Cleaning)]
            checked(config.data.cleaning_of, source, under=["data", split, "cleaning"])
    optimizer = config.optimizer_section()
    defaults = optimizer_options(str(optimizer.pop("kind")))
    _check_options(optimizer, defaults, "optimizer", known)
    _check_groups(optimizer.get(GROUPS), {k: v for k, v in defaults.items() if k != GROUPS})
    if scheduler := config.training.scheduler:
        _check_plugin(scheduler, scheduler_class, "training.scheduler", LENGTH_KEYS)
    for callback in config.training.callbacks:
        _check_plugin(callback, callback_class, "training.callbacks")
    if config.training.mixed_precision and config.dtype == "float64":
        raise InputError("training.mixed_precision has no effect on float64; drop it, or set dtype=float32")
    if config.training.teacher_epochs and (
        config.model_class().discriminative or config.model_class().whole_trees_only
    ):
        raise InputError(
            "this model cannot go on from raw text without its teachers; drop training.teacher_epochs"
        )
    possible = learnable(config.model_class(), settings)
    if others := [name for name in config.training.learn_from or () if name not in possible]:
        raise InputError(
            f"training.learn_from has {others[0]}, but this model takes only {', '.join(possible)}"
        )
    choose_decoder(config.model_class(), config.evaluation.decoder)
    choose_protocol(settings, config.evaluation.protocol)
    return config


def _check_options(
    given: Mapping[str, Any], defaults: Mapping[str, Any], section: str, known: Sequence[str] = ()
) -> None:
    for key, value in given.items():
        if key not in defaults:
            raise InputError(_unknown(f"{section}.{key}", [*known, *(f"{section}.{k}" for k in defaults)]))
        if expected := _mismatch(value, defaults[key]):
            raise InputError(f"{section}.{key} is {reprlib.repr(value)}, but should be {expected}.")


def _check_groups(groups: Any, defaults: Mapping[str, Any]) -> None:
    listed: Any = groups if isinstance(groups, list | tuple) else [None]
    for group in () if groups is None else listed:
        match = group.get("match") if isinstance(group, Mapping) else None
        patterns = match if isinstance(match, list | tuple) else [match]
        if not (patterns and all(isinstance(each, str) for each in patterns)):
            raise InputError(
                f"optimizer.{GROUPS} is {reprlib.repr(groups)}, but should be a list in which each group "
                'matches names, such as [{match: "*.bias", weight_decay: 0}].'
            )
        _check_options(group, {"match": None, "frozen": False, **defaults}, f"optimizer.{GROUPS}")


def _check_plugin(
    plugin: Plugin, find: Callable[[str], type], section: str, supplied: Sequence[str] = ()
) -> None:
    """Its keys must suit its class's constructor, to which training itself gives those `supplied`."""
    defaults, open_ended = dict.fromkeys(type(plugin).model_fields), False
    required = []
    for name, each in inspect.signature(find(plugin.kind)).parameters.items():
        open_ended |= each.kind is each.VAR_KEYWORD
        if name != "optimizer" and each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            defaults[name] = each.default
            required += [name] if each.default is each.empty and name not in supplied else []
    _check_options(plugin.options, (dict.fromkeys(plugin.options) if open_ended else {}) | defaults, section)
    if missing := [name for name in required if name not in plugin.options]:
        raise InputError(f"the key {section}.{missing[0]} is missing, which {plugin.kind} needs.")


def _mismatch(value: Any, default: Any) -> str | None:
    """What an option should be, judging by its default, if `value` is something else."""
    if isinstance(default, bool):
        return "true or false, without quotes" if isinstance(value, str) else None
    if isinstance(default, Real):
        return None if isinstance(value, Real | Tensor) else "a number, without quotes"
    if isinstance(default, tuple) and default:
        fits = isinstance(value, list | tuple) and not any(map(_mismatch, value, default))
        return None if fits else f"a list such as {list(default)}"
    return None


def _explain(problem: Mapping[str, Any], under: Sequence[str], known: Sequence[str]) -> str:
    key = ".".join(part for part in (*under, *problem["loc"]) if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return _unknown(key, known)
    if problem["type"] == "missing":
        return f"the key {key} is missing."
    if problem["type"] == "value_error":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}."
    expected = "should be a mapping of keys" if problem["type"] == "model_type" else problem["msg"]
    return f"{key} is {reprlib.repr(problem['input'])}, but {expected.replace('Input should', 'should', 1)}."


def _unknown(key: str, known: Sequence[str]) -> str:
    section, _, leaf = key.rpartition(".")
    siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
    elsewhere = [each for each in known if each.rpartition(".")[2] == leaf]
    prefix = f"{section}." if section else ""
    guess = suggestion(leaf, siblings).replace("mean ", f"mean {prefix}")
    if misplaced := [each for each in elsewhere if each.startswith(prefix) or not guess]:
        guess = f" Did you mean {min(misplaced, key=len)}?"
    return f"unknown key {key}." + (guess or f" The keys there are {', '.join(dict.fromkeys(siblings))}.")


def _keys(schema: type[BaseModel]) -> Iterator[str]:
    """Every dotted key of a schema."""
    for name, field in schema.model_fields.items():
        yield name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, BaseModel):
                yield from (f"{name}.{key}" for key in _keys(inner))
