"""The probabilities of annotated rules, with the smoothing that keeps many annotations from overfitting."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from pcfg_torch.models.latent.layout import Layout
from pcfg_torch.models.latent.settings import LatentSettings
from pcfg_torch.optim.tables import Table


class AnnotatedTable(Table):
    """All rules of a `Layout`, those of words last. `word_counts` keeps the latest counts of those.

    Args:
        pools: for each word's rule, a number shared by the rules of that tag and of words of that shape.
    """

    word_counts: Tensor
    columns: Tensor
    pools: Tensor

    def __init__(self, layout: Layout, pools: Int[Tensor, " word_rules"], settings: LatentSettings) -> None:
        parents = layout.symbols()[0]
        super().__init__(torch.zeros(len(layout), device=parents.device), groups=parents)
        self._layout, self.settings = layout, settings
        first_rule = len(layout.rules) - len(pools)
        self.first_word = int(layout.starts[first_rule])
        annotation = layout.annotations[parents]
        area = layout.shapes[:, 1:].prod(1)[layout.blocks]
        # The entries of one block that differ only in the parent's annotation share a column.
        columns = torch.arange(len(layout), device=parents.device) - annotation * area
        pools = pools[layout.blocks[self.first_word :] - first_rule] * layout.width
        for name, index in (
            ("groups", parents),
            ("columns", columns),
            ("pools", pools + annotation[self.first_word :]),
        ):
            self.register_buffer(name, index, persistent=False)
        self.register_buffer("word_counts", torch.ones(len(pools), device=parents.device))

    @property
    def layout(self) -> Layout:
        """On the table's device."""
        self._layout = self._layout.to(self.logits.device)
        return self._layout

    @torch.no_grad()
    def fit(self, counts: Float[Tensor, " entries"], smoothing: float | Tensor = 0.0) -> None:
        self.word_counts.copy_(counts[self.first_word :])
        super().fit(counts, smoothing)

    def estimate(self, counts: Float[Tensor, " entries"], smoothing: float | Tensor = 0.0) -> Tensor:
        """Each annotation's rules move toward their mean over the annotations of the symbol."""
        first = self.first_word
        counts = torch.cat([counts[:first], self._pooled(counts[first:])])
        weights = super().estimate(counts, smoothing).exp()
        sizes = self.layout.sizes[self.layout.coarse].to(weights)[self.groups]
        means = _sums(weights, self.columns) / sizes
        weights[:first].lerp_(means[:first], self.settings.rule_smoothing)
        weights[first:].lerp_(means[first:], self.settings.word_smoothing)
        return weights.log_()

    def _pooled(self, counts: Float[Tensor, " words"]) -> Float[Tensor, " words"]:
        """A rare word takes its annotations from the words of its tag and shape more than from itself."""
        rules = self.columns[self.first_word :] - self.first_word
        totals = _sums(counts, rules).clamp_(min=torch.finfo(counts.dtype).tiny)
        prior = _sums(counts / totals, self.pools)  # each word has one vote
        prior /= _sums(prior, rules).clamp_(min=torch.finfo(counts.dtype).tiny)
        weight = self.settings.training_prior
        return totals * (counts + weight * prior) / (totals + weight)


def _sums(values: Tensor, groups: Tensor) -> Tensor:
    """For each value, the sum over its group."""
    return torch.bincount(groups, values).index_select(0, groups)
