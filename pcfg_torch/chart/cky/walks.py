"""Tuned walks down a CKY chart. None means that the reference forest must be walked."""

from typing import Any

from pcfg_torch.chart.span_tree import SpanTree


def best(chart: Any) -> list[SpanTree | None] | None:
    if chart.backend == "reference":
        return None
    weights = {name: weight.detach() for name, weight in chart._compact().items()}
    found = chart._rules(weights).best_nodes(weights, chart.lengths, chart._backend)
    if found is None:
        return None
    return [SpanTree.from_preorder(nodes.tolist()) if len(nodes) else None for nodes in found]


def ranked(chart: Any, k: int) -> list[list[SpanTree]] | None:
    return None


def drawn(chart: Any, k: int, seed: int) -> list[list[SpanTree]] | None:
    return None
