"""What to expect of a weighted grammar: its total weight, length and entropy, and its useless symbols."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from pcfg_torch.drawing.canvas import printable
from pcfg_torch.drawing.listings import Listings, html_table
from pcfg_torch.grammars.compiled import CompiledGrammar, by_source
from pcfg_torch.grammars.grammar import TOLERANCE, Grammar
from pcfg_torch.language.distribution import SentenceDistribution
from pcfg_torch.rules import LowRankRules, Rules, SimpleRules, totals
from pcfg_torch.rules.contraction import contraction_of
from pcfg_torch.semirings import LOG

_MOST_NAMES = 20
_ENDLESS = 1e6  # words; rounding keeps a critical grammar's expected length from reaching infinity


@dataclass(frozen=True, repr=False)
class Inspection:
    """What a model is like. The figures of a PCFG are None for any other model.

    The expectations are over finite trees, each with its share of the total weight.

    Attributes:
        words: how many words, tags or classes the model reads.
        normalized: whether each symbol's weights sum to 1.
        total_weight: of all trees; `inf` if it diverges, and then there are no expectations.
        tight: whether it is normalized and loses no weight to derivations that never end.
        entropy: of the distribution over trees, in bits.
        unreachable: the symbols that no rules lead to from the start.
        unproductive: the symbols that have no finite tree.
        labels: those of the model's trees, or else its relations or tags.
        tables: its probabilities by name, such as `tables["rules"]["S", "NP VP"]`.
    """

    symbols: int | None = None
    rules: int | None = None
    words: int | None = None
    normalized: bool | None = None
    total_weight: float | None = None
    tight: bool | None = None
    expected_length: float | None = None
    entropy: float | None = None
    unreachable: list[str] = field(default_factory=list)
    unproductive: list[str] = field(default_factory=list)
    kind: str = "grammar"
    parameters: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)
    tables: Listings = field(default_factory=Listings)

    def __repr__(self) -> str:
        lines = "\n".join(f"{name:<22}{printable(value)}" for name, value in self._summary().items())
        return f"{lines}\n\n{self.tables}" if self.tables else lines

    def _repr_html_(self) -> str:
        rows = [[[name], [value]] for name, value in self._summary().items()]
        return html_table("", rows) + self.tables._repr_html_()

    def _summary(self) -> dict[str, str]:
        settings = " ".join(f"{key}={value}" for key, value in self.settings.items() if value != [])
        lines = {"kind": self.kind, "settings": settings, "labels": _some(self.labels)}
        sizes = {name: getattr(self, name) for name in ("parameters", "symbols", "rules", "words")}
        lines |= {name: f"{size:,}" for name, size in sizes.items() if size is not None}
        if self.total_weight is not None:
            lines |= {"total weight": f"{self.total_weight:.6g}", "tight": self._tightness()}
            if self.expected_length is not None:
                lines["expected length"] = f"{self.expected_length:.6g} words"
                lines["derivational entropy"] = f"{self.entropy:.6g} bits"
            lines["unreachable symbols"] = _some(self.unreachable) or "none"
            lines["unproductive symbols"] = _some(self.unproductive) or "none"
        return {name: value for name, value in lines.items() if value}

    def _tightness(self) -> str:
        if self.total_weight == math.inf:
            return "no: the total weight diverges, so it is no distribution; see `pcfg export --normalize`"
        if self.total_weight == 0:
            return "no: no derivation ever ends"
        cause = "some derivations never end" if self.normalized else "the weights do not sum to 1"
        return "yes" if self.tight else f"no: {cause}; `pcfg export --tight` gives the equivalent tight PCFG"


def _some(names: Sequence[str]) -> str:
    return " ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES:,} more" * (
        len(names) > _MOST_NAMES
    )


def inspect_grammar(grammar: Grammar) -> Inspection:
    compiled = CompiledGrammar(grammar)
    binarized, weights = compiled.binarized, by_source(compiled.written_weights().log())
    preterminals, _, emissions = compiled.lexicon(weights).entries()
    words = preterminals + compiled.size - binarized.preterminals, emissions
    nothing = compiled.empty[:, 0], weights[compiled.empty[:, 1]]
    names = [binarized.label(symbol) for symbol in range(compiled.size)]
    found = _inspect(compiled.as_written(weights).rules, words, nothing, names)
    return replace(found, rules=len(binarized.rules), words=len(grammar.words))


def inspect_language_model(model: SentenceDistribution) -> Inspection:
    """Of one with no empty rules."""
    preterminals, _, emissions = model.lexicon.entries()
    words = preterminals + len(model.symbols) - model.lexicon.shape[0], emissions
    found = _inspect(model.rules, words, (preterminals[:0], emissions[:0]), model.symbols)
    return replace(found, words=len(model.words))


@torch.enable_grad()
def _inspect(
    rules: Rules, words: tuple[Tensor, Tensor], nothing: tuple[Tensor, Tensor], names: Sequence[str | None]
) -> Inspection:
    """`words` and `nothing` are the symbols and log-weights of lexical and empty rules. Helpers have no name."""
    rounding = torch.finfo(rules.root.dtype).eps
    given = rules.weights | {"words": words[1], "nothing": nothing[1]}
    weights = {name: weight.detach().double().requires_grad_() for name, weight in given.items()}
    rules = rules.with_weights(**{name: weights[name] for name in rules.AXES})
    contraction, ends = contraction_of(rules), torch.cat([weights["words"], weights["nothing"]])
    contraction.rounding = rounding
    leaves = LOG.scatter(ends, torch.cat([words[0], nothing[0]]), len(names))
    roots, ones = contraction.root > -math.inf, torch.zeros_like(leaves)
    with torch.no_grad():
        sums = torch.cat([totals.one_level(contraction, leaves, ones), contraction.root.logsumexp(0)[None]])
        normalized = bool(((sums.abs() < TOLERANCE) | (sums == -math.inf)).all())
        useless = (
            ~totals.reached(contraction, ones, roots),
            totals.shallow_totals(contraction, leaves).isinf(),
        )
    unreachable, unproductive = (
        [name for name, found in zip(names, mask.tolist(), strict=True) if found and name is not None]
        for mask in useless
    )
    try:
        log_total = LOG.sum(contraction.root + totals.total_weights(contraction, leaves, roots), -1)
    except totals.Divergence:
        log_total = leaves.new_tensor(math.inf)
    length, entropy = _expectations(rules, weights, log_total) if log_total.isfinite() else (None, None)
    listed = [weights["words"], *(weights[name] for name in ("binary", "unary") if name in weights)]
    count = sum(int((each > -math.inf).sum()) for each in listed)
    count += isinstance(rules, LowRankRules | SimpleRules) * rules.num_nonterminals * len(names) ** 2
    total, symbols = log_total.exp().item(), sum(name is not None for name in names)
    tight = normalized and abs(total - 1) < TOLERANCE
    return Inspection(symbols, count, 0, normalized, total, tight, length, entropy, unreachable, unproductive)


def _expectations(rules: Rules, weights: dict[str, Tensor], log_total: Tensor) -> tuple[float, float]:
    """A rule's expected count is a derivative of the total, and the entropy is log total - Σ count × log-weight."""
    counts = torch.autograd.grad(log_total, list(weights.values()), materialize_grads=True)
    parts = {name: (count, weights[name].detach()) for name, count in zip(weights, counts, strict=True)}
    if not abs(length := float(parts["words"][0].sum())) <= _ENDLESS:
        return math.inf, math.inf
    score = 0.0
    if isinstance(
        rules, LowRankRules
    ):  # A rank is no part of a tree, so it is summed out, a parent at a time.
        score = _low_rank_score(*(parts.pop(name) for name in ("parent", "left", "right")))
    score += sum(float((count * logs.nan_to_num(neginf=0.0)).sum()) for count, logs in parts.values())
    return length, max(0.0, log_total.item() - score) / math.log(2)


def _low_rank_score(*factors: tuple[Tensor, Tensor]) -> float:
    (parent_counts, parent), (left_counts, left), (right_counts, right) = factors
    # Given its rank, a rule's two children are independent.
    lefts, rights = ((each / each.sum(0)).nan_to_num() for each in (left_counts, right_counts))
    return sum(
        float(((lefts * count) @ rights.T * LOG.matmul(left + logs, right.T).nan_to_num(neginf=0.0)).sum())
        for count, logs in zip(parent_counts, parent, strict=True)
    )
