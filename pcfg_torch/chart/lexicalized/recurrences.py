"""Lexicalized grammars in O(n⁴): a dependent's head is summed out before it attaches (Eisner and Satta 1999).

`item[i, j, h, A]` is the phrase A from edge i to edge j with the head h, and is zero for a head outside it.
`leaf[h, tag]` is a preterminal, the symbol N + tag. Weights under a head meet tables over every word of the
sentence, not just those of the span, which makes those steps matrix products.
"""

from collections.abc import Iterator
from functools import lru_cache

from pcfg_torch.chart.headed_tree import LEFT, RIGHT
from pcfg_torch.kernels.strided.recurrence import Cells, Index, Recurrence, Table, over, starts

Form = tuple[tuple[str, tuple[int, ...]], ...]  # each weight's name and shape, less the batch axis


class _Lexicalized(Recurrence):
    """What the forms share: leaves, items, the scores of spans and arcs, and the root."""

    def __init__(self, form: Form, n: int, phrases: int, symbols: int) -> None:
        super().__init__(n, **dict(form))
        self.N, self.T = phrases, symbols - phrases
        # The last symbol of an item stands for its head word alone, with any preterminal.
        self.item, self.leaf = self.table("item", n + 1, n + 1, n, phrases + 1), self.table("leaf", n, self.T)
        h, tag = starts(n), over(self.T)
        self.leaf[h, tag], self.item[h, h + 1, h, phrases] = self.scores(h, h + 1, phrases + tag), self.one
        self.heads = n if "arcs" in self.weights else 1  # that a dependent tells apart

    def scores(self, i: Index, j: Index, symbol: Index) -> Cells:
        return (self.optional("span_scores", i, j) * self.optional("label_scores", i, j, symbol)).sum()

    def spans(self) -> Iterator[tuple[int, Index, Index, Index, Index]]:
        """For each width over one: the width, the start, the end, the split and the head."""
        for width in range(2, self.longest + 1):
            i = starts(self.longest - width + 1)
            yield width, i, i + width, i + 1 + over(width - 1), i + over(width)

    def under(self, head: Index) -> Index | int:
        return head if "arcs" in self.weights else 0

    def with_tags_summed(self, rules: Table, *before: Index) -> Table:
        """From [h, *before, A, head child, dependent]: the head child becomes one of an item's symbols."""
        *sizes, N, S, _ = rules.shape
        summed, h = self.table("rules", *sizes, N, N + 1, S), starts(self.longest)
        A, B, C, tag = over(N), over(N), over(S), over(self.T)
        summed[h, *before, A, B, C] = rules[h, *before, A, B, C]
        summed[h, *before, A, N, C] = rules[h, *before, A, N + tag, C] * self.leaf[h, tag]
        return summed

    def finish(self) -> Recurrence:
        root, h, j = self.weights["root"], over(self.longest), 2 + starts(self.longest - 1)

        def top(h: Index | int, symbol: Index) -> Cells:
            own = (
                root[h, symbol]
                if len(root.shape) == 2
                else root[symbol] * self.weights["emissions"][h, symbol]
            )
            return (own * self.optional("arcs", h, h)).sum()

        A, tag = over(self.N), over(self.T)
        self.total[j] = self.item[0, j, h, A] * top(h, A)
        if root.shape[-1] > self.N:
            self.total[1] = self.leaf[0, tag] * top(0, self.N + tag)
        return self


@lru_cache(maxsize=64)
def head_rules(form: Form) -> Recurrence:
    """Rules depend on the head word, and a dependent's word on its own symbol (Zhu, Bisk and Neubig 2020)."""
    n, _, N, S, _ = dict(form)["binary"]
    r = _Lexicalized(form, n, N, S)
    item, emissions, word, sides, kinds = r.item, r.weights["emissions"], over(n), over(2), over(2)
    rules, A, B, C, tag = (
        r.with_tags_summed(r.weights["binary"], sides),
        over(N),
        over(N + 1),
        over(N),
        over(r.T),
    )
    phrase = r.table("dependent phrase", n + 1, n + 1, r.heads, N)
    single, d = r.table("dependent word", 2, n, n, N, N + 1), starts(n)  # with the rule that takes it
    tagged = r.leaf[d, tag] * emissions[d, N + tag] * r.optional("arcs", word, d)
    single[sides, word, d, A, B] = rules[word, sides, A, B, N + tag] * tagged.sum()

    for width, i, j, k, h in r.spans():
        pair = r.table(f"pair {width}", 2, n, n - width + 1, N + 1, N)
        ways = r.table(f"ways {width}", 2, 2, n, n - width + 1, N)  # by the dependent's kind and side
        for side, own, other, rest, d in (
            (LEFT, (k, j), (i, k), (i + 1, j), i),
            (RIGHT, (i, k), (k, j), (i, j - 1), j - 1),
        ):
            pair[side, h, i, B, C] = item[*own, h, B] * phrase[*other, r.under(h), C]
            ways[0, side, word, i, A] = rules[word, side, A, B, C] * pair[side, word, i, B, C]
            ways[1, side, h, i, A] = single[side, h, d, A, B] * item[*rest, h, B]
        item[i, j, h, A] = ways[kinds, sides, h, i, A] * r.scores(i, j, A)
        phrase[i, j, r.under(word), C] = item[i, j, h, C] * emissions[h, C] * r.optional("arcs", word, h)
    return r.finish()


@lru_cache(maxsize=64)
def latent_ranks(form: Form) -> Recurrence:
    """A rank stands between the parent and both children (Yang, Zhao and Tu 2021), so symbols never meet."""
    (n, N, R), (S, _) = dict(form)["parent"], dict(form)["head"]
    r = _Lexicalized(form, n, N, S)
    parent, head, dependent, words = (r.weights[name] for name in ("parent", "head", "dependent", "words"))
    as_head, as_dependent = (
        r.table("as head", n + 1, n + 1, n, R),
        r.table("as dependent", 2, n + 1, n + 1, r.heads, R),
    )
    word, sides, rank, A, tag = over(n), over(2), over(R), over(N), over(r.T)

    def to_ranks(i: Index, j: Index, h: Index, cells: Cells, symbol: Index) -> None:
        as_head[i, j, h, rank] = cells * head[symbol, rank]
        unheaded = (cells * dependent[sides, symbol, rank]).sum(symbol) * words[h, rank]
        as_dependent[sides, i, j, r.under(word), rank] = unheaded * r.optional("arcs", word, h)

    h = starts(n)
    to_ranks(h, h + 1, h, r.leaf[h, tag], N + tag)
    for width, i, j, k, h in r.spans():
        count, place = n - width + 1, h - i
        by_side, joined = (
            r.table(f"sides {width}", 2, count, width, R),
            r.table(f"joined {width}", n, count, R),
        )
        for side, own, other in ((LEFT, (k, j), (i, k)), (RIGHT, (i, k), (k, j))):
            by_side[side, i, place, rank] = (
                as_head[*own, h, rank] * as_dependent[side, *other, r.under(h), rank]
            )
        joined[h, i, rank] = by_side[sides, i, place, rank]
        grown = r.table(f"grown {width}", n, count, N)
        grown[word, i, A] = parent[word, A, rank] * joined[word, i, rank]
        r.item[i, j, h, A] = grown[h, i, A] * r.scores(i, j, A)
        if width < n:
            to_ranks(i, j, h, r.item[i, j, h, A], A)
    return r.finish()


@lru_cache(maxsize=64)
def word_pairs(form: Form) -> Recurrence:
    """Rules depend on both words, as `binary[h, d, A, head child, dependent]`: latent ranks, summed out."""
    n, _, N, S, _ = dict(form)["binary"]
    r = _Lexicalized(form, n, N, S)
    item, word, sides, A, B, C, tag = r.item, over(n), over(2), over(N), over(N + 1), over(N), over(r.T)
    rules, hook = r.with_tags_summed(r.weights["binary"], over(n)), r.table("hook", n + 1, n + 1, n, N, N + 1)
    d = starts(n)
    hook[d, d + 1, word, A, B] = (
        rules[word, d, A, B, N + tag] * (r.leaf[d, tag] * r.optional("arcs", word, d)).sum()
    )
    for width, i, j, k, h in r.spans():
        by_side = r.table(f"sides {width}", 2, n, n - width + 1, N)
        for side, own, other in ((LEFT, (k, j), (i, k)), (RIGHT, (i, k), (k, j))):
            by_side[side, h, i, A] = hook[*other, h, A, B] * item[*own, h, B]
        item[i, j, h, A] = by_side[sides, h, i, A] * r.scores(i, j, A)
        if width < n:
            hook[i, j, word, A, B] = (
                rules[word, h, A, B, C] * (item[i, j, h, C] * r.optional("arcs", word, h)).sum()
            )
    return r.finish()
