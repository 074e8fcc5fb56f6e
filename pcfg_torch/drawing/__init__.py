"""Pictures of trees, dependency arcs, span marginals and charts, as text, SVG, PNG and LaTeX."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pcfg_torch.drawing.arcs import ArcPicture
from pcfg_torch.drawing.marginals import MarginalPicture
from pcfg_torch.drawing.picture import Confidence, Picture, Sentence, Stack, Tree
from pcfg_torch.drawing.surprisal import draw_surprisal
from pcfg_torch.drawing.tables import InsideOutside, table_pictures
from pcfg_torch.drawing.trees import TreePicture

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor

__all__ = ["Picture", "draw_arcs", "draw_marginals", "draw_surprisal", "draw_tables", "draw_tree", "stack"]


def draw_tree(tree: Tree, confidence: Confidence | None = None) -> Picture:
    """A constituency tree over its words. With its sentence's `confidence`, brackets are shaded by it."""
    return TreePicture(tree, confidence)


def draw_arcs(sentence: Sentence) -> Picture:
    """A sentence's dependency tree, with its tags and its confidence if it has them."""
    if sentence.heads is None:
        raise ValueError("the sentence has no heads to draw")
    return ArcPicture(sentence.words, sentence.heads, sentence.tags, sentence.confidence)


def draw_marginals(marginals: Float[Tensor, "start end"], words: Sequence[str]) -> Picture:
    """A heat map of one sentence's span marginals, such as `chart.span_marginals[0]`. Padding is left out."""
    if marginals.ndim != 2 or not 0 < len(words) < min(marginals.shape):
        raise ValueError(
            f"marginals of shape {tuple(marginals.shape)} do not fit {len(words)} words; "
            "give one sentence's [n + 1, n + 1], such as chart.span_marginals[0]"
        )
    return MarginalPicture(words, marginals.tolist())


def draw_tables(tables: InsideOutside, top: int = 5) -> Picture:
    """The inside table, the outside table and their product, with the `top` likeliest symbols of each cell."""
    return Stack(table_pictures(tables, top))


def stack(pictures: Iterable[Picture]) -> Picture:
    """Several pictures as one, from top to bottom."""
    return Stack(pictures)
