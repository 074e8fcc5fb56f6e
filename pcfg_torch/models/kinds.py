"""The names by which configs and saved models call model classes."""

from importlib import import_module

from pcfg_torch.errors import InputError
from pcfg_torch.models.base import Model
from pcfg_torch.spelling import suggestion

# Imported on first use, so that one model never pays for the others.
KINDS = {
    "pcfg": "pcfg:PCFG",
    "treebank": "treebank:TreebankPCFG",
    "latent": "latent:LatentPCFG",
    "lexicalized": "lexicalized:LexicalizedPCFG",
    "ccm": "ccm:CCM",
    "loglinear_ccm": "loglinear_ccm:LogLinearCCM",
    "dmv": "dmv:DMV",
    "dmv_ccm": "dmv_ccm:DMVCCM",
    "hmm": "hmm:HMM",
    "grammar": "grammar_model:GrammarModel",
    "neural": "neural:NeuralPCFG",
    "compound": "neural:CompoundPCFG",
    "low_rank": "neural:LowRankPCFG",
    "simple": "neural:SimplePCFG",
}


def find_model_class(kind: str) -> type[Model]:
    """The class of a kind, or of an import path `package.module:Class`, which this imports."""
    if kind not in KINDS and ":" not in kind:
        raise InputError(
            f"unknown model kind {kind!r}.{suggestion(kind, KINDS)} The kinds are {', '.join(KINDS)}; "
            "name a class of your own as package.module:Class"
        )
    module, _, name = (f"{__package__}.{KINDS[kind]}" if kind in KINDS else kind).partition(":")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the model {kind}: {error}. Is its folder on PYTHONPATH?") from error
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"{kind} is not a subclass of pcfg_torch.models.Model")
    return found


def kind_of(model: Model) -> str:
    """The name that `find_model_class` finds this model's class by."""
    found = type(model)
    if found.__module__.startswith(f"{__package__}."):
        for kind, path in KINDS.items():
            if path.endswith(f":{found.__name__}"):
                return kind
    return f"{found.__module__}:{found.__qualname__}"
