"""All that knows how an older release stored a model, a checkpoint or a run's config.

Each function leaves what is already in today's form as it is, so the code that reads it knows one form.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

Stored = Mapping[str, Any]

# Config keys that 0.1 lacked, with the values that its runs went by.
_ADDED_KEYS = {
    "data.repeats": "all",
    "data.unlabelled": None,
    "data.partial": False,
    "data.substitutes": 0,
    "teacher": None,
    "model.biases": None,
    "optimizer.parameter_groups": None,
    "optimizer.variational": False,
}
_FIRST_BIASES = {"model.ending_bias": 0.3, "model.right_bias": 0.1}  # of the first neural.yaml
_GROWN_DEFAULT = "data.cleaning.punctuation_tags"  # The corpus's digest shows any effect.


def description(stored: Any) -> Any:
    """A model's. Treebank grammars, also those within other models, once had no `own_tags`, nor CRFs a temperature."""
    if not isinstance(stored, dict):
        return stored
    if {"split_words", "inventory"} <= stored.keys():
        stored = {"own_tags": None, **stored}
    if {"terminals", "labels", "tags"} <= stored.keys():
        stored = {"temperature": 1.0, **stored}
    return {key: description(value) for key, value in stored.items()}


def move_ending_scores(grammar: Any, tensors: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """A hook for `load_state_dict`. Neural grammars once kept these beside their weights, used or not."""
    scores = tensors.pop(f"{prefix}ending_scores", None)
    if scores is not None and "edges" in grammar.biases:
        tensors[f"{prefix}biases.edges.scores"] = scores


def checkpoint(state: Stored) -> Stored:
    """The first had no callbacks, schedule or scaler, counted no steps, and knew no loss but the likelihood."""
    return {"callbacks": {}, **state} | {key: state[key] and _trial(state[key]) for key in ("trial", "best")}


def _trial(stored: Stored) -> Stored:
    trial = {"steps": 0, "checks": stored["epochs"], "schedule": None, "scaler": None, **stored}
    if position := trial["position"]:
        totals = {"nll": position["totals"]["loss"], **position["totals"]}
        trial["position"] = {"recent": {}, **position, "totals": totals}
    return trial


def as_begun(stored: Stored, config: Stored, neural_biases: Any) -> dict[str, Any]:
    """Overrides that let a run resume with the protocol and the biases that its shipped config had then.

    Both configs have dotted keys. `neural_biases` are those of today's neural.yaml.
    """
    kept: dict[str, Any] = {}
    if (stored.get("evaluation.protocol"), config["evaluation.protocol"]) == ("evalb", "labelled"):
        kept["evaluation.protocol"] = "evalb"
    if "model.biases" not in stored and config.get("model.biases") == neural_biases:
        kept |= {"model.biases": None} | {key: config.get(key, was) for key, was in _FIRST_BIASES.items()}
    return kept


def changes(stored: Stored, config: Stored, defaults: Stored) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each dotted key in which a run's config and today's differ.

    A run went by the `defaults` of the keys that it lacks. Any other key that only one side has came with another
    version of pcfg_torch or torch, and is passed over.
    """
    unset = dict.fromkeys(_FIRST_BIASES, None if "model.biases" in stored else 0.0)
    old, new = {**defaults, **_ADDED_KEYS, **unset, **stored}, {**unset, **config}
    old.pop(_GROWN_DEFAULT, None)
    return {key: (old[key], value) for key, value in new.items() if old.get(key, value) != value}
