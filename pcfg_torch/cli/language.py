"""`pcfg surprisal` and `inspect`: a grammar as a language model."""

from __future__ import annotations

import itertools
import json
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import pcfg_torch as pt
from pcfg_torch.cli import options
from pcfg_torch.cli.console import counted
from pcfg_torch.cli.tables import print_table

if TYPE_CHECKING:
    from pcfg_torch.language.inspection import Inspection

_FIGURES = ("position", "word", "read_as", "unknown", "log_prefix", "surprisal", "entropy", "end")
_MOST_NAMES = 20


def surprisal(
    model_path: options.ModelPath,
    loading: options.Loading,
    reading: options.Reading,
    top: Annotated[
        int, options.number("Add the K likeliest words at each position.", least=0, metavar="K")
    ] = 0,
    max_length: options.MaxLength = None,
) -> None:
    """Print a tab-separated table of surprisal and entropy, one row a word and one for each sentence's end.

    Both are in bits. The entropy and the likeliest words are those given the words before the row's own.
    The end is an empty word.
    """
    model = loading.model(model_path)
    from pcfg_torch.inference import language

    sentences, carried = reading.with_columns(model)
    rows = language.surprisal(model, sentences, top=top, max_length=max_length, **reading.ahead)
    extra = [name for rank in range(1, top + 1) for name in (f"top{rank}", f"top{rank}_probability")]
    by_sentence = (list(group) for _, group in itertools.groupby(rows, lambda row: row.sentence))

    def cells(row: language.Prediction) -> list[object]:
        found = [row.sentence, *(getattr(row, name) for name in _FIGURES), *itertools.chain(*row.top)]
        return ["" if each is language.END else each for each in found] + ["", 0.0] * (top - len(row.top))

    groups = counted(by_sentence, "read", beside_output=True)
    print_table([*_FIGURES, *extra], (cells(row) for group in groups for row in group), carried)


def inspect(
    model_path: options.ModelPath,
    loading: options.Loading,
    top: Annotated[int, options.number("Show each symbol's K likeliest rules.", least=0, metavar="K")] = 5,
    as_json: options.Json = False,
) -> None:
    """Describe a grammar: its size, whether it is tight, what to expect of its sentences, and its likeliest rules."""
    from pcfg_torch.grammars.formats.items import format_item

    model = loading.model(model_path)
    found = pt.inspect(model)
    likeliest = {
        parent: [(" ".join(map(format_item, rule.children)) or "ε", rule.weight) for rule in rules]
        for parent, rules in (model.export(top).by_parent if top else {}).items()
    }
    if as_json:  # which has no number for infinity
        figures = {name: "Infinity" if value == math.inf else value for name, value in asdict(found).items()}
        print(json.dumps(figures | {"likeliest": likeliest}, ensure_ascii=False, indent=1))
        return
    for name, value in _summary(found).items():
        print(f"{name:<22}{value}")
    if likeliest:
        print()
    for parent, rules in likeliest.items():
        print(format_item(parent), "->", " | ".join(f"{side} [{weight:.3g}]" for side, weight in rules))


def _summary(found: Inspection) -> dict[str, str]:
    if found.total_weight == math.inf:
        tight = "no: the total weight diverges, so it is no distribution; see `pcfg export --normalize`"
    elif found.total_weight == 0:
        tight = "no: no derivation ever ends"
    elif not found.tight:
        cause = "some derivations never end" if found.normalized else "the weights do not sum to 1"
        tight = f"no: {cause}; `pcfg export --tight` gives the equivalent tight PCFG"
    else:
        tight = "yes"
    lines = {name: f"{getattr(found, name):,}" for name in ("symbols", "rules", "words")}
    lines |= {"total weight": f"{found.total_weight:.6g}", "tight": tight}
    if found.expected_length is not None:
        lines["expected length"] = f"{found.expected_length:.6g} words"
        lines["derivational entropy"] = f"{found.entropy:.6g} bits"
    for name, symbols in (("unreachable", found.unreachable), ("unproductive", found.unproductive)):
        more = f" and {len(symbols) - _MOST_NAMES:,} more" * (len(symbols) > _MOST_NAMES)
        lines[f"{name} symbols"] = " ".join(symbols[:_MOST_NAMES]) + more or "none"
    return lines
