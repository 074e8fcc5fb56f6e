"""Distributions over the trees of a grammar in which a dependent's word depends on its head's through a rank."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pcfg_torch.chart import inputs
from pcfg_torch.chart.headed_tree import HeadedTree
from pcfg_torch.chart.inputs import Brackets, Lengths
from pcfg_torch.chart.lexicalized.chart import Attachment, LexicalizedBase, root_size
from pcfg_torch.chart.lexicalized.recurrences import latent_ranks, word_pairs
from pcfg_torch.chart.query import query
from pcfg_torch.chart.uses import Places
from pcfg_torch.kernels.passes import Weights
from pcfg_torch.recurrence import Recurrence
from pcfg_torch.semirings import LOG

_FACTORS = ("parent", "head", "dependent", "words")


class BilexicalChart(LexicalizedBase):
    """Headed trees in which each attachment is a sum over R latent ranks (Yang, Zhao and Tu 2021).

    An attachment weighs `parent[head word, A, r] · head[B, r] · dependent[side, C, r] · words[its word, r]`, and
    the N phrases come first among the S symbols. Sums, marginals, samples and `mbr` take O(n⁴ R + n³ N R) time.
    `viterbi`, `topk`, `entropy` and `kl` are about trees, so they first sum the ranks out, into n² N S² rules.

    Args:
        parent: log-weights [batch, head word, parent, rank].
        head: [head child, rank], with or without a batch axis.
        dependent: [side, dependent child, rank], likewise. Side 0 is the left.
        words: [batch, the dependent's word, rank].
        root: [batch, word, symbol], for the head and the symbol of the whole sentence; over N or all S symbols.
        lengths: by default, all n.
        span_scores: added for each constituent, as in `Chart`.
        arcs: added for each arc [batch, head, dependent], and from the diagonal for the root.
        required: for each sentence, the spans (start, end) that every tree must have.
        forbidden: likewise, those that none may have.
        backend: as for `Chart`.
    """

    def __init__(
        self,
        parent: Float[Tensor, "batch n N R"],
        head: Float[Tensor, "*batch S R"],
        dependent: Float[Tensor, "*batch 2 S R"],
        words: Float[Tensor, "batch n R"],
        root: Float[Tensor, "batch n N"],
        lengths: Lengths = None,
        span_scores: Float[Tensor, "batch n+1 n+1 *S"] | None = None,
        *,
        arcs: Float[Tensor, "batch n n"] | None = None,
        required: Brackets = None,
        forbidden: Brackets = None,
        backend: str = "auto",
    ) -> None:
        if parent.dim() != 4 or head.dim() < 2:
            raise ValueError(
                f"parent must have shape [batch, n, N, R] and head [S, R], got {list(parent.shape)} and "
                f"{list(head.shape)}"
            )
        (N, R), S = parent.shape[2:], head.shape[-2]
        by_word = {
            "parent": (parent, (N, R)),
            "words": (words, (R,)),
            "root": (root, (root_size(root, N, S),)),
        }
        others = {"head": (head, (S, R)), "dependent": (dependent, (2, S, R))}
        super().__init__(by_word, others, N, S, lengths, span_scores, arcs, required, forbidden, backend)

    def _recurrence(self, weights: Weights) -> Recurrence:
        return (word_pairs if "binary" in weights else latent_ranks)(self._form(weights))

    def _as_sum_of_weights(self, question: str) -> "BilexicalChart":
        """With the one weight "binary" [batch, head word, dependent's word, A, B, C] in place of the factors."""
        if "binary" in self.weights:
            return self
        parent, head, dependent, words = (self._batched(name, self.weights[name]) for name in _FACTORS)
        (batch, n, N, _), S = parent.shape, self._labels
        inputs.require_memory(6 * batch * n * n * N * S * S, parent, self.lengths)
        heads = (parent[:, :, :, None] + head[:, None, None]).flatten(2, 3)  # [batch, h, A B, r]
        sides = torch.ones(n, n, dtype=torch.long, device=words.device).triu()
        rules = [
            LOG.matmul(heads[:, h], (words[:, :, None] + dependent[:, sides[h]]).flatten(1, 2).mT)
            for h in range(n)
        ]
        binary = torch.stack(rules, 1).view(batch, n, N, S, n, S).movedim(4, 2)
        rest = {name: weight for name, weight in self.weights.items() if name not in _FACTORS}
        return self.with_weights(rest | {"binary": binary})

    def _rule_uses(self, tree: HeadedTree, attachments: list[Attachment]) -> Places:
        rules = [(head, word, *symbols) for head, word, _, *symbols in attachments]
        return {"root": [(tree.head, tree.label)], "binary": rules}

    def _score(self, weights: Weights, structures: Sequence[HeadedTree | None]) -> Tensor:
        scores = super()._score({name: w for name, w in weights.items() if name not in _FACTORS}, structures)
        if "binary" in weights:
            return scores
        possible = [(row, tree) for row, tree in enumerate(structures) if tree and self._uses(tree, row)]
        found = [(row, *each) for row, tree in possible for each in self._attachments(tree)]
        n, S = self.longest, self._labels
        row, h, d, side, A, B, C = self._index(
            found, (len(scores), n, n, 2, self._phrases, S, S), "the rules"
        )
        parent, head, dependent, words = (self._batched(name, weights[name]) for name in _FACTORS)
        by_rank = parent[row, h, A] + head[row, B] + dependent[row, side, C] + words[row, d]
        return scores.index_add(0, row, LOG.sum(by_rank, -1))

    @query
    def best_derivation(self) -> list["RankedHeadedTree | None"]:
        """Each sentence's best tree and ranks together, for any number of symbols; None with no parse.

        A tree's weight is a sum over its ranks, so this need not be the tree that `viterbi` would find.
        """
        with torch.no_grad():
            found = self._for_walks()._best_derivations()
        ranks: list[dict[int, int]] = [{} for _ in range(len(self.lengths))]
        for tree, word, rank in zip(*(column.tolist() for column in self._used(found)("words")), strict=True):
            ranks[found.sentences[tree]][word] = rank
        trees = self._by_sentence(found)
        return [RankedHeadedTree(t[0], r) if t else None for t, r in zip(trees, ranks, strict=True)]


class RankedHeadedTree(NamedTuple):
    """A derivation of a bilexical grammar: a tree, and the rank of the arc to each word but the root."""

    tree: HeadedTree
    ranks: dict[int, int]
