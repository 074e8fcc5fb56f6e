"""Lexicalized grammars in O(n⁴): a dependent's head is summed out before it attaches (Eisner and Satta 1999).

`item[i, j, h, A]` is the phrase A from edge i to edge j with the head h, and is zero for a head outside it.
`leaf[h, tag]` is a preterminal, the symbol N + tag. `h - i` is the place of a head within its span.
"""

from collections.abc import Iterator
from functools import lru_cache

from pcfg_torch.chart.headed_tree import LEFT, RIGHT
from pcfg_torch.recurrence import Cells, Index, Recurrence, Table, over, starts
from pcfg_torch.recurrence.notation import TestedRecurrence

Form = tuple[tuple[str, tuple[int, ...]], ...]  # each weight's name and shape, less the batch axis


class _Lexicalized(TestedRecurrence):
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
        return (self.optional("span_scores", i, j) * self.optional("label_scores", i, j, symbol)).stored()

    def spans(self) -> Iterator[tuple[int, Index, Index, Index, Index]]:
        """For each width over one: the width, the start, the end, the split and the head."""
        for width in range(2, self.longest + 1):
            i = starts(self.longest - width + 1)
            yield width, i, i + width, i + 1 + over(width - 1), i + over(width)

    def under(self, head: Index) -> Index | int:
        return head if "arcs" in self.weights else 0

    def rules(self, before: Index, dependents: Index) -> Table:
        """`binary` for some dependents, as [h, A, before, head child, dependent] over an item's head children."""
        binary, N, C = self.weights["binary"], self.N, dependents - dependents.offset
        shape = self.longest, N, before.axes[0].size, N + 1, C.axes[0].size
        rules = self.table(f"rules {dependents.offset}", *shape)
        h, A, B, tag = starts(self.longest), over(N), over(N), over(self.T)
        rules[h, A, before, B, C] = binary[h, before, A, B, dependents]
        rules[h, A, before, N, C] = binary[h, before, A, N + tag, dependents] * self.leaf[h, tag]
        return rules

    def finish(self) -> Recurrence:
        root, h, j = self.weights["root"], over(self.longest), 2 + starts(self.longest - 1)

        def top(h: Index | int, symbol: Index) -> Cells:
            own = root[h, symbol] if len(root.shape) == 2 else root[symbol]
            own = (own * self.optional("emissions", h, symbol)).stored()
            return (own * self.optional("arcs", h, h)).stored()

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
    item, emissions, word, sides = r.item, r.weights["emissions"], over(n), over(2)
    A, B, C, tag, d = over(N), over(N + 1), over(N), over(r.T), starts(n)
    to_phrase, to_tag = r.rules(sides, C), r.rules(sides, N + tag)
    phrase = r.table("dependent phrase", n + 1, n + 1, r.heads, N)
    single = r.table("dependent word", n, n, N, 2, N + 1)  # with the rule that takes it
    tagged = r.leaf[d, tag] * emissions[d, N + tag] * r.optional("arcs", word, d)
    single[word, d, A, sides, B] = to_tag[word, A, sides, B, tag] * tagged.stored()

    for width, i, j, k, h in r.spans():
        pair = r.table(f"pair {width}", n - width + 1, width, 2, N + 1, N)
        pair[i, h - i, LEFT, B, C] = item[k, j, h, B] * phrase[i, k, r.under(h), C]
        pair[i, h - i, RIGHT, B, C] = item[i, k, h, B] * phrase[k, j, r.under(h), C]
        ways = r.table(f"ways {width}", 3, n - width + 1, width, N)
        ways[0, i, h - i, A] = pair[i, h - i, sides, B, C] * to_phrase[h, A, sides, B, C]
        ways[1, i, h - i, A] = single[h, i, A, LEFT, B] * item[i + 1, j, h, B]
        ways[2, i, h - i, A] = single[h, j - 1, A, RIGHT, B] * item[i, j - 1, h, B]
        item[i, j, h, A] = ways[over(3), i, h - i, A] * r.scores(i, j, A)
        phrase[i, j, r.under(word), C] = item[i, j, h, C] * emissions[h, C] * r.optional("arcs", word, h)
    return r.finish()


@lru_cache(maxsize=64)
def latent_ranks(form: Form) -> Recurrence:
    """A rank stands between the parent and both children (Yang, Zhao and Tu 2021), so symbols never meet."""
    (n, N, R), (S, _) = dict(form)["parent"], dict(form)["head"]
    r = _Lexicalized(form, n, N, S)
    parent, head, dependent, words = (r.weights[name] for name in ("parent", "head", "dependent", "words"))
    as_head = r.table("as head", n + 1, n + 1, n, R)
    as_dependent = r.table("as dependent", 2, n + 1, n + 1, r.heads, R)
    word, sides, rank, A, tag = over(n), over(2), over(R), over(N), over(r.T)

    def to_ranks(i: Index, j: Index, h: Index, cells: Cells, symbol: Index) -> None:
        as_head[i, j, h, rank] = cells * head[symbol, rank]
        unheaded = (cells * dependent[sides, symbol, rank]).sum(symbol) * words[h, rank]
        as_dependent[sides, i, j, r.under(word), rank] = unheaded * r.optional("arcs", word, h)

    h = starts(n)
    to_ranks(h, h + 1, h, r.leaf[h, tag], N + tag)
    for width, i, j, k, h in r.spans():
        ways = r.table(f"ways {width}", 2, n - width + 1, width, R)
        ways[LEFT, i, h - i, rank] = as_head[k, j, h, rank] * as_dependent[LEFT, i, k, r.under(h), rank]
        ways[RIGHT, i, h - i, rank] = as_head[i, k, h, rank] * as_dependent[RIGHT, k, j, r.under(h), rank]
        joined = ways[sides, i, h - i, rank].sum(sides)
        r.item[i, j, h, A] = (joined * parent[h, A, rank]).sum(rank) * r.scores(i, j, A)
        if width < n:
            to_ranks(i, j, h, r.item[i, j, h, A], A)
    return r.finish()


@lru_cache(maxsize=64)
def word_pairs(form: Form) -> Recurrence:
    """Rules depend on both words, as `binary[h, d, A, head child, dependent]`: latent ranks, summed out."""
    n, _, N, S, _ = dict(form)["binary"]
    r = _Lexicalized(form, n, N, S)
    item, word, sides, A, B, C, tag = r.item, over(n), over(2), over(N), over(N + 1), over(N), over(r.T)
    to_phrase, to_tag, d = r.rules(over(n), C), r.rules(over(n), N + tag), starts(n)
    hook = r.table("hook", n + 1, n + 1, n, N, N + 1)
    tagged = r.leaf[d, tag] * r.optional("arcs", word, d)
    hook[d, d + 1, word, A, B] = to_tag[word, A, d, B, tag] * tagged.stored()

    for width, i, j, k, h in r.spans():
        ways = r.table(f"ways {width}", 2, n - width + 1, width, N)
        ways[LEFT, i, h - i, A] = hook[i, k, h, A, B] * item[k, j, h, B]
        ways[RIGHT, i, h - i, A] = hook[k, j, h, A, B] * item[i, k, h, B]
        item[i, j, h, A] = ways[sides, i, h - i, A] * r.scores(i, j, A)
        if width < n:
            dependent = item[i, j, h, C] * r.optional("arcs", word, h)
            hook[i, j, word, A, B] = to_phrase[word, A, h, B, C] * dependent.stored()
    return r.finish()
