"""The names by which configs and saved models call model classes."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from pcfg_torch.base_model import Model
from pcfg_torch.errors import InputError
from pcfg_torch.spelling import suggestion

# Imported on first use, so that one model never pays for the others.
KINDS = {
    "pcfg": "pcfg:PCFG",
    "treebank": "treebank:TreebankPCFG",
    "latent": "latent:LatentPCFG",
    "lexicalized": "lexicalized:LexicalizedPCFG",
    "ccm": "ccm:CCM",
    "loglinear_ccm": "ccm:LogLinearCCM",
    "dmv": "dmv:DMV",
    "dmv_ccm": "dmv_ccm:DMVCCM",
    "hmm": "hmm:HMM",
    "grammar": "grammar_model:GrammarModel",
    "neural": "neural:NeuralPCFG",
    "compound": "neural:CompoundPCFG",
    "low_rank": "neural:LowRankPCFG",
    "simple": "neural:SimplePCFG",
    "holographic": "neural:HolographicPCFG",
    "neural_lexicalized": "neural:NeuralLexicalizedPCFG",
    "bilexical": "neural:BilexicalPCFG",
    "neural_dmv": "neural:NeuralDMV",
    "tree_crf": "neural:TreeCRF",
    "dependency_crf": "neural:DependencyCRF",
}


def find_model_class(kind: str) -> type[Model]:
    """The class of a kind, or of an import path `package.module:Class`, which this imports."""
    paths = {name: f"pcfg_torch.models.{path}" for name, path in KINDS.items()}
    return imported_model_class(kind) or find_class(kind, paths, Model)


def imported_model_class(path: str) -> type[Model] | None:
    """The class with this import path, if it is defined already: in a notebook or a function, say."""
    return {_path_of(each): each for each in _subclasses(Model)}.get(path)


def find_class(kind: str, paths: Mapping[str, str], base: type) -> Any:
    """Import the subclass of `base` that `kind` names, either by a key of `paths` or by its own path."""
    noun = base.__name__.lower()
    if kind not in paths and ":" not in kind:
        raise InputError(
            f"unknown {noun} kind {kind!r}.{suggestion(kind, paths)} The kinds are {', '.join(paths)}; "
            "name a class of your own as package.module:Class"
        )
    module, _, name = paths.get(kind, kind).partition(":")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"cannot import the {noun} {kind}: {error}. Is its folder on PYTHONPATH?") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{kind} is not a subclass of {base.__module__}.{base.__name__}")
    return found


def kind_of(model_class: type[Model]) -> str:
    """The name that `find_model_class` finds a class by."""
    if model_class.__module__.startswith("pcfg_torch.models."):
        for kind, path in KINDS.items():
            if path.endswith(f":{model_class.__name__}"):
                return kind
    return _path_of(model_class)


def _path_of(model_class: type[Model]) -> str:
    return f"{model_class.__module__}:{model_class.__qualname__}"


def _subclasses(parent: type[Model]) -> Iterator[type[Model]]:
    for child in parent.__subclasses__():
        yield child
        yield from _subclasses(child)
