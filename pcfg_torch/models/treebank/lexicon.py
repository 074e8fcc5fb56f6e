"""P(word | preterminal), smoothed so that rare and unseen words take the tags of words like them."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from pcfg_torch.corpus.hidden_tags import own_word
from pcfg_torch.kernels import budget
from pcfg_torch.models.lexical.unknown_words import RARE_COUNT, Terminals
from pcfg_torch.optim.tables import Table

_CLASS_PRIOR = 4.0  # how many words the parent class is worth in a class's distribution over tags
_REFINEMENT_PRIOR = 20.0  # the same for the refinements of one tag, which endings say less about
_NEGLIGIBLE = 1e-3  # a tag less likely than this for a word that never had it is dropped


class Lexicon(Table):
    """A table `[preterminals, terminals]` whose M-step interpolates word, ending, shape and all rare words.

    It estimates P(tag | word) and P(refinement | tag, word), then inverts them by Bayes' rule. A class of
    unseen words has the mass of its words that were seen once (Good-Turing). With no classes and both priors at 0, it
    gives relative frequencies.

    Args:
        terminals: the words and word classes.
        tags: the treebank's tag of each preterminal; refined preterminals such as `NN^NP` share one.
        word_prior: how many occurrences of a word its class is worth when choosing the tag.
        refinement_prior: the same when choosing among the refinements of a tag.
    """

    tag_of: Tensor

    def __init__(
        self,
        terminals: Terminals,
        tags: Sequence[str],
        word_prior: float = 0.5,
        refinement_prior: float = 2.0,
    ) -> None:
        super().__init__(torch.zeros(len(tags), len(terminals)))
        self.terminals = terminals
        self.word_prior, self.refinement_prior = word_prior, refinement_prior
        self.tag_ids = {tag: index for index, tag in enumerate(dict.fromkeys(tags))}
        self.register_buffer("tag_of", torch.tensor([self.tag_ids[tag] for tag in tags]), persistent=False)
        self._log_totals: tuple[object, Tensor] = None, torch.zeros(())

    def emissions(
        self, words: Int[Tensor, "B n"], tags: Int[Tensor, "B n"] | None = None
    ) -> Float[Tensor, "B n T"]:
        """The log-probability of each word under each preterminal.

        `tags` (see `tag_ids`; -1 leaves a word free) allows only the given tags. A word that cannot have its
        given tag is then emitted by that tag at no cost, which changes no comparison between parses.
        """
        emissions = (self.logits.index_select(1, words.flatten()).T - self._totals()).unflatten(
            0, words.shape
        )
        if tags is None:
            return emissions
        allowed = (self.tag_of == tags[..., None]) | (tags[..., None] < 0)
        emissions = emissions.masked_fill(~allowed, -math.inf)
        return emissions.masked_fill(allowed & emissions.isneginf().all(-1, keepdim=True), 0.0)

    def rules_out(self, words: Int[Tensor, "B n"], tags: Int[Tensor, "B n"]) -> Bool[Tensor, "B n"]:
        """Where a word has no probability under its given tag."""
        possible = self.logits.T[words].isfinite() & (self.tag_of == tags[..., None])
        return (tags >= 0) & ~possible.any(-1)

    def log_probs(self, tags: Int[Tensor, " n"], words: Int[Tensor, " n"]) -> Float[Tensor, " n"]:
        """Of each word under its own preterminal."""
        return self.logits[tags, words] - self._totals()[tags]

    def _totals(self) -> Float[Tensor, " T"]:
        """The normalizers, so that no batch need normalize the whole table."""
        if torch.is_grad_enabled() and self.logits.requires_grad and not self.claimed:
            return self.logits.masked_fill(self.logits.isneginf().all(1, keepdim=True), 0).logsumexp(1)
        version, totals = self._log_totals
        if version != version_of(self.logits):
            totals = self.logits.detach().logsumexp(1).nan_to_num(neginf=0.0)
            self._log_totals = version_of(self.logits), totals
        return totals

    def estimate(self, counts: Float[Tensor, "T V"], smoothing: float | Tensor = 0.0) -> Float[Tensor, "T V"]:
        """The optimizer's `smoothing` is for rules; the lexicon has its own."""
        counts, known = counts.T, len(self.terminals.words)
        frequency = counts.sum(1, keepdim=True)
        classes = torch.tensor(self.terminals.word_classes, dtype=torch.long, device=counts.device)
        size = max(1, budget.most_numbers(counts.device) // (8 * counts.shape[1]))
        parts = [slice(first, min(first + size, known)) for first in range(0, known, size)]
        votes = counts[known:].clone(memory_format=torch.contiguous_format)
        for words in parts:  # A rare word has one vote, however often it occurs.
            shares = counts[words] / frequency[words].clamp(min=1) * (frequency[words] < RARE_COUNT + 0.5)
            votes.index_add_(0, classes[words], shares)
        class_tags, class_refinements = self._class_distributions(votes, counts.sum(0))
        joint = torch.empty_like(counts)

        def fill(rows: slice, mass: Tensor, tags: Tensor, refinements: Tensor) -> None:
            tags = tags * ((tags >= _NEGLIGIBLE) | (self._by_tag(counts[rows]) > 0))
            joint[rows] = mass * tags[:, self.tag_of] * refinements

        for words in parts:
            by_tag, own = self._by_tag(counts[words]), classes[words]
            tags = _interpolate(by_tag, frequency[words], class_tags[own], self.word_prior)
            refinements = _interpolate(
                counts[words], by_tag[:, self.tag_of], class_refinements[own], self.refinement_prior
            )
            fill(words, frequency[words], tags, refinements)
        seen_once = frequency[:known].clamp(max=1) * (frequency[:known] < 1.5)
        class_mass = (frequency[known:] + 0.1).index_add(0, classes, seen_once)
        fill(slice(known, None), class_mass, class_tags, class_refinements)
        if not self.terminals.has_classes:
            joint[known:] = counts[known:]
        for tag, index in self.tag_ids.items():
            if (word := own_word(tag)) is not None:  # Such a tag stands for its word, and emits no other.
                joint[:, self.tag_of == index] = 0.0
                joint[self.terminals.encode([word])[0], self.tag_of == index] = 1.0
        return super().estimate(joint.T)

    def _by_tag(self, values: Float[Tensor, "rows T"]) -> Float[Tensor, "rows tags"]:
        return values.new_zeros(len(values), len(self.tag_ids)).index_add_(1, self.tag_of, values)

    def _class_distributions(
        self, votes: Float[Tensor, "C T"], totals: Float[Tensor, " T"]
    ) -> tuple[Float[Tensor, "C tags"], Float[Tensor, "C T"]]:
        """P(tag | class) and P(refinement | tag, class), each class leaning on its parent."""
        parents = self.terminals.class_parents
        depths = [0] * len(parents)
        for child in range(1, len(parents)):
            depths[child] = depths[parents[child]] + 1
        parent, depth = (torch.tensor(values, device=votes.device) for values in (parents, depths))
        levels = [(depth == level).nonzero()[:, 0] for level in range(max(depths) + 1)]
        for level in reversed(levels[1:]):
            votes = votes.index_add(0, parent[level], votes[level])
        by_tag = self._by_tag(votes)
        totals = totals[None] + torch.finfo(totals.dtype).eps  # a preterminal may have no count at all
        tags = (self._by_tag(totals) / totals.sum()).repeat(len(votes), 1)
        refinements = (totals / self._by_tag(totals)[:, self.tag_of]).repeat(len(votes), 1)
        for level in levels:
            seen = by_tag[level]
            tags[level] = _interpolate(seen, seen.sum(1, keepdim=True), tags[parent[level]], _CLASS_PRIOR)
            refinements[level] = _interpolate(
                votes[level], seen[:, self.tag_of], refinements[parent[level]], _REFINEMENT_PRIOR
            )
        return tags, refinements


def version_of(parameter: Tensor) -> tuple[int, int]:
    """Changes when the parameter is updated or moved, so that what is derived from it can be kept."""
    return parameter.data_ptr(), 0 if parameter.is_inference() else parameter._version


def _interpolate(counts: Tensor, totals: Tensor, prior: Tensor, weight: float) -> Tensor:
    return torch.where(totals + weight > 0, (counts + weight * prior) / (totals + weight), prior)
