"""The public interface. `python -m tests.released > tests/fixtures/releases/COMMIT.json` records a release."""

import inspect
import json
import pkgutil
from importlib import import_module

import pcfg_torch

# What the manual names beyond any `__all__`.
DOCUMENTED = {
    "pcfg_torch.corpus.transforms": ["untransform"],
    "pcfg_torch.demo": ["run_demo", "sample_treebank"],
    "pcfg_torch.downloads": ["download"],
    "pcfg_torch.models.distributional": ["ContextVectors"],
}


def parameters(function):
    """Names in order; `*` marks those taken by keyword alone, and `=` those with a default."""
    found = inspect.signature(function).parameters.values()
    return [
        "*" * (each.kind is each.KEYWORD_ONLY) + each.name + "=" * (each.default is not each.empty)
        for each in found
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def describe(thing):
    """A function's parameters, a class's own public members, or None."""
    if not inspect.isclass(thing):
        return parameters(thing) if inspect.isroutine(thing) else None
    ours = [base for base in thing.__mro__ if base.__module__.startswith("pcfg_torch")]
    names = {name for base in ours for name in vars(base) if name == "__init__" or not name.startswith("_")}
    members = {name: getattr(thing, name, None) for name in sorted(names)}
    fields = dict.fromkeys([*getattr(thing, "model_fields", ()), *getattr(thing, "__dataclass_fields__", ())])
    return fields | {
        name: parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else None
        for name, member in members.items()
    }


def interface():
    modules = [each.name for each in pkgutil.walk_packages(pcfg_torch.__path__, "pcfg_torch.")]
    found = {}
    for name in sorted({"pcfg_torch", *modules, *DOCUMENTED} - {"pcfg_torch.__main__"}):
        module = import_module(name)
        for each in (*getattr(module, "__all__", ()), *DOCUMENTED.get(name, ())):
            found[f"{name}:{each}"] = describe(getattr(module, each))
    return found


if __name__ == "__main__":
    rows = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in interface().items())
    print("{\n" + ",\n".join(rows) + "\n}")
