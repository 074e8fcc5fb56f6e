"""The walk down a batch of charts, on any device: k derivations a sentence, all advancing one node a step.

Samples make each choice at random. The k best trees are a beam: since the chart gives each choice's best
completion exactly, the k best partial derivations always include the beginnings of the k best trees.
Nothing waits for the device until the trees are fetched.
"""

from collections.abc import Callable
from math import inf

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pcfg_torch.kernels.sparse.rule_list import RuleList
from pcfg_torch.kernels.walks.forms import FilledChart, Found, Lists, Pairs, Parsing, Ranks

Product = Callable[[Tensor, Tensor], Tensor]  # of matrices, in the chart's semiring


class Walkers:
    """Sentences are sorted longest first, so those still at work are the first `active`.

    `state` [B, k, n + steps, 3] has items (symbol, start, width). Its first n are the spans still to be expanded, each
    at its start, and the others the nodes that have been. Width 0 is no item. With no `seed`, it is a beam.
    """

    def __init__(
        self, parsing: Parsing, tables: FilledChart, product: Product, k: int, seed: int | None
    ) -> None:
        self.parsing, self.tables, self.product, self.k, self.seed = parsing, tables, product, k, seed
        self.lengths, self.order = parsing.lengths.sort(descending=True, stable=True)
        self.longest, self.active, device = int(self.lengths[0]), len(self.order), parsing.root.device
        self.all_rows, lengths = torch.stack([self.order, self.lengths])[..., None].to(device)
        self.state = lengths.new_zeros(self.active, k, 2 * self.longest - 1, 3)
        self.splits = torch.arange(1, max(2, self.longest), device=device)
        self.uniforms, self.blocks = parsing.root.new_empty(0, 0, 0), 0
        self.lists = _ByParent.both(parsing.rules) if isinstance(parsing.rules, Lists) else ()

        roots = (tables.cells[self.rows, 0, lengths] + self._own(parsing.root)).expand(-1, k, -1)
        # How far each derivation is below the best; -inf where there is none.
        self.lead = roots.new_zeros(self.active, k).masked_fill_(roots.amax(-1) == -inf, -inf)
        if seed is None:
            self.lead[:, 1:] = -inf
        self.state[:, :, 0, 0], self.state[:, :, 0, 2] = self._choose(roots)[0], lengths

    def walk(self) -> Found:
        if self.lists and len(self.lists[1].children) > 1:
            return self._walk_with_chains()
        ranked = isinstance(self.parsing.rules, Ranks)
        for step in range(self.longest - 1):
            self.active = int((self.lengths > step + 1).sum())
            symbol, start, width = self._next(step)
            if ranked and step:
                symbol.copy_(self._pick(symbol, start, start + width, slice(self.parsing.size)))
            else:
                symbol.clamp_(max=self.parsing.size - 1)  # a dead walker may have chosen a tag
            self._expand(symbol, start, width, self.longest - step)
        if ranked:
            self._pick_tags()
        return self._found(self._fetch())

    # Choosing

    @property
    def rows(self) -> Tensor:
        return self.all_rows[: self.active]

    def _own(self, weight: Tensor, *index: Tensor | slice) -> Tensor:
        """Entries of a weight [G, ...], from each derivation's own grammar."""
        axes = max((each.dim() for each in index if isinstance(each, Tensor)), default=2)
        return weight[0][index] if len(weight) == 1 else weight[self.rows.view(-1, *[1] * (axes - 1)), *index]

    def _choose(self, scores: Tensor, *carried: Tensor) -> tuple[Tensor, ...]:
        """One of `scores` [active, k, ..., choices] for each derivation.

        A beam also replaces derivations by variants of better ones. Views of `state` follow, as does `carried`.
        """
        if self.seed is not None:
            cumulative = scores.softmax(-1).cumsum(-1, dtype=torch.float64)
            target = (
                self._uniforms(scores.shape[2:-1].numel()).view(*scores.shape[:-1], 1) * cumulative[..., -1:]
            )
            choice = torch.searchsorted(cumulative, target, right=True)
            return choice.squeeze(-1).clamp_(
                max=scores.shape[-1] - 1
            ), *carried  # a dead walker's sums are NaN
        if self.k == 1:
            return scores.argmax(-1), *carried
        state, lead = self.state[: self.active], self.lead[: self.active]
        leads = (scores - scores.amax(-1, keepdim=True) + lead[..., None]).nan_to_num_(-inf, neginf=-inf)
        best, place = leads.flatten(1).topk(self.k)
        source = place // scores.shape[-1]
        lead.copy_(best)
        state.copy_(state.gather(1, source[..., None, None].expand_as(state)))
        return place % scores.shape[-1], *(each.gather(1, source) for each in carried)

    def _uniforms(self, count: int) -> Tensor:
        """[active, k, count]. A block is drawn sample by sample, so the first samples do not depend on k."""
        if self.uniforms.shape[2] < count:
            shape = self.k, len(self.order), 3 * self.longest + 1
            block = np.random.default_rng([self.seed or 0, self.blocks]).random(shape).swapaxes(0, 1).copy()
            self.uniforms, self.blocks = torch.from_numpy(block).to(self.state.device), self.blocks + 1
        taken, self.uniforms = self.uniforms[: self.active, :, :count], self.uniforms[..., count:]
        return taken

    # Steps

    def _next(self, step: int, has_unary: Tensor | None = None) -> tuple[Tensor, ...]:
        """Note each derivation's widest open span as a node, and return views of that."""
        state = self.state[: self.active]
        symbols, _, widths = state[:, :, : self.longest].unbind(-1)
        widest = (widths if has_unary is None else has_unary[symbols].add_(widths).mul_(widths)).argmax(-1)
        node = state[:, :, self.longest + step]
        return node.copy_(state.gather(2, widest[..., None, None].expand(-1, -1, 1, 3))[:, :, 0]).unbind(-1)

    def _open(self, items: Tensor) -> None:
        """Put two children [active, k, 6] in their parent's place."""
        children = items.unflatten(-1, (2, 3))
        self.state[: self.active].scatter_(2, children[..., 1:2].expand_as(children), children)

    def _children(self, start: Tensor, width: Tensor, widest: int) -> tuple[tuple[Tensor, ...], ...]:
        """Indices [active, k, split] of the two children. Where a split is too late, the second is empty."""
        start, end, rows = start[..., None], (start + width)[..., None], self.rows[..., None]
        middle = torch.minimum(start + self.splits[: widest - 1], end)
        return (rows, start, middle), (rows, middle, end)

    def _expand(self, symbol: Tensor, start: Tensor, width: Tensor, widest: int) -> None:
        rules, parts, (left, right) = (
            self.parsing.rules,
            self.tables.parts,
            self._children(start, width, widest),
        )
        if isinstance(rules, Pairs):
            scores = self.product(parts[left], self._own(rules.binary, symbol)) + parts[right]
        elif isinstance(rules, Lists):
            scores = self._score_listed(symbol, left, right)
        else:
            lefts, rights = parts.chunk(2, -1)
            if rules.parent is None:
                scores = (lefts[*left, symbol[..., None]] + rights[*right, symbol[..., None]])[..., None]
            else:
                scores = lefts[left] + rights[right] + self._own(rules.parent, symbol)[:, :, None]
        (choice,), count = self._choose(scores.flatten(2)), scores.shape[3]
        split, second = choice // count if count > 1 else choice, choice % count
        if isinstance(rules, Lists):
            split, second = second, split
        split = torch.minimum(split + 1, width - 1)  # even a dead walker's
        if isinstance(rules, Pairs):
            by_first = parts[self.rows, start, start + split] + self._own(rules.binary.mT, symbol, second)
            first, second, split = self._choose(by_first, second, split)
        elif isinstance(rules, Lists):
            first, second = self.lists[0].chosen(symbol, second)
        else:
            first = symbol if rules.parent is None else second
            second = first + rules.picks.shape[1] // 2
        self._open(torch.stack([first, start, split, second, start + split, width - split], -1))

    def _pick(self, pick: Tensor, start: Tensor, end: Tensor, symbols: slice) -> Tensor:
        """A child among `symbols`, counted from the first of them, by a row of `Ranks.picks`."""
        assert isinstance(self.parsing.rules, Ranks)
        if self.parsing.symbols == 1:
            return torch.zeros_like(pick)
        cells = self.tables.cells[..., symbols][self.rows.view(-1, *[1] * (pick.dim() - 1)), start, end]
        return self._choose(cells + self._own(self.parsing.rules.picks[..., symbols], pick))[0]

    def _pick_tags(self) -> None:
        """All words at once, except in a beam, whose choices compete."""
        tags, in_turn = self.parsing.tags, self.seed is None and self.k > 1 and self.parsing.symbols > 1
        for word in range(self.longest if in_turn else 1):
            self.active = int((self.lengths > max(word, 1)).sum())
            if self.active:
                pick, start, _ = self.state[
                    : self.active, :, word if in_turn else slice(self.longest)
                ].unbind(-1)
                pick.copy_(self._pick(pick, start, start + 1, tags) + tags.start)

    def _score_listed(self, symbol: Tensor, left: tuple[Tensor, ...], right: tuple[Tensor, ...]) -> Tensor:
        """[active, k, rule, split], so that ties fall as they do on a CPU."""
        binary, parts = self.lists[0], self.tables.parts
        places = binary.of(symbol)
        first, second = (
            parts[*(index[:, :, None] for index in span), child[..., None]]
            for span, child in zip((left, right), binary.children[places].unbind(-1), strict=True)
        )
        return first + second + self._own(binary.weights, places)[..., None]

    def _walk_with_chains(self) -> Found:
        """A step takes a binary rule, a unary one or a word. Chains have no bound, so steps come in rounds.

        A word under a symbol with no unary rule has no choice left, so it needs no step, and comes last.
        """
        (binary, unary), words, rows = self.lists, self.parsing.words, self.rows
        words, done, steps = pad(words, (self.parsing.tags.start, 0), value=-inf), 0, self.longest + 4
        has_unary = unary.bounds.diff().clamp_(max=1)
        while True:
            self.state = pad(self.state, (0, 0, 0, self.longest + steps - self.state.shape[2]))
            for step in range(done, steps):
                symbol, start, width = self._next(step, has_unary)
                by_rule = self._score_listed(symbol, *self._children(start, width, self.longest))
                places, span = unary.of(symbol), (rows, start, start + width)
                below = self.tables.bare[*(index[..., None] for index in span), unary.children[places, 0]]
                stop = words[rows, start, symbol].masked_fill_(width > 1, -inf).masked_fill_(width == 0, 0)
                scores = stop[..., None], below + self._own(unary.weights, places), by_rule.flatten(2)
                (choice,) = self._choose(torch.cat(scores, -1))
                place, count = choice - (1 + unary.most), max(1, by_rule.shape[3])
                split = place % count + 1
                splits = (place >= 0) & (split < width)  # a dead walker may choose anything
                first, second = binary.chosen(symbol, place // count)
                only = (unary.chosen(symbol, choice - 1)[0], start, width * (choice > 0))
                two = (first, start, split, second, start + split, width - split)
                self._open(torch.where(splits[..., None], torch.stack(two, -1), torch.stack(only * 2, -1)))
            symbols, _, widths = self.state[:, :, : self.longest].unbind(-1)
            if not (((has_unary[symbols] + widths) * widths > 1).any(-1) & (self.lead > -inf)).any():
                return self._found(np.roll(self._fetch(), -self.longest, 2))
            done, steps = steps, steps + 4 + steps // 4

    # The result

    def _fetch(self) -> np.ndarray:
        return self.state.int().masked_fill_((self.lead == -inf)[..., None, None], 0).cpu().numpy()

    def _found(self, state: np.ndarray) -> Found:
        state, boundaries = state[self.order.numpy().argsort()], self.longest + 1
        real = state[..., 2] > 0
        (symbol, start, width), tree = state[real].T, real.reshape(-1, real.shape[2]).nonzero()[0]
        span = (tree * boundaries + start) * boundaries - width
        order = span.argsort(kind="stable")  # preorder: a unary chain was noted from the top
        over_one = np.append(np.diff(span[order]) == 0, False)[: len(order)]
        children = np.where(over_one, 1, 2 * (width[order] > 1))
        nodes = np.stack([symbol[order], start[order], (start + width)[order], children])
        return Found(nodes, real.any(2).sum(1).tolist())


class _ByParent:
    """A list of rules sorted by parent, on the device. The last place holds a rule of weight zero, for padding."""

    def __init__(self, rules: RuleList, weights: Tensor) -> None:
        self.most, self.last = max(1, int(np.diff(rules.parent_bounds).max())), len(rules.rows)
        children = np.pad(rules.rows[rules.by_parent, 1:], ((0, 1), (0, 0)))
        self.children, order, self.bounds, self.offsets = (
            torch.from_numpy(array).to(weights.device)
            for array in (children, rules.by_parent, rules.parent_bounds, np.arange(self.most))
        )
        self.weights = pad(weights[:, order], (0, 1), value=-inf)

    @classmethod
    def both(cls, rules: Lists) -> tuple["_ByParent", ...]:
        return cls(rules.binary_list, rules.binary), cls(rules.unary_list, rules.unary)

    def of(self, parent: Tensor) -> Tensor:
        """The places [..., most] of each parent's rules."""
        places = self.bounds[parent[..., None]] + self.offsets
        return places.masked_fill_(places >= self.bounds[1:][parent[..., None]], self.last)

    def chosen(self, parent: Tensor, offset: Tensor) -> tuple[Tensor, ...]:
        """The children of one rule of each parent."""
        return self.children[(self.bounds[parent] + offset).clamp_(0, self.last)].unbind(-1)
