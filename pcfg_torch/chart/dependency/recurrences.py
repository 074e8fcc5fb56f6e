"""The two recurrences for projective dependencies. Words are h and d; i, j and k are the edges between words."""

from functools import lru_cache
from typing import Literal, NamedTuple

from pcfg_torch.chart.headed_tree import LEFT, RIGHT
from pcfg_torch.recurrence import Recurrence, Table, over, starts
from pcfg_torch.recurrence.notation import TestedRecurrence

Order = Literal["right_first", "left_first", "either", "interleaved"]


class Form(NamedTuple):
    """The sizes and names of a chart's weights."""

    n: int
    valences: int  # that arcs tell apart: 1 or 2
    labels: int
    root_labels: int
    names: frozenset[str]


def _begin(form: Form) -> tuple[Recurrence, Table, Table]:
    """With `arcs[h, d, valence, 0]` and `root[h, 0]`, summed over labels."""
    n, valences = form.n, form.valences
    shapes = {
        "arcs": (n, n, valences, form.labels),
        "root": (n, form.root_labels),
        "stop": (n, 2, 2),
        "go": (n, 2, 2),
        "turns": (n,),
        "seams": (n + 1,),
        "span_scores": (n + 1, n + 1),
        "label_scores": (n + 1, n + 1, n),
    }
    r = TestedRecurrence(n, **{name: shape for name, shape in shapes.items() if name in form.names})
    arcs, root, h, d, v = r.weights["arcs"], r.weights["root"], starts(n), over(n), over(valences)
    if form.labels > 1:
        arcs = r.table("any arc", n, n, valences, 1)
        arcs[h, d, v, 0] = r.weights["arcs"][h, d, v, over(form.labels)]
    if form.root_labels > 1:
        root = r.table("any root", n, 1)
        root[h, 0] = r.weights["root"][h, over(form.root_labels)]
    return r, arcs, root


@lru_cache(maxsize=64)
def split_heads(form: Form) -> Recurrence:
    """O(n³) (Eisner 1996): a head's two sides grow apart, so no item is a whole phrase, and spans have no weights.

    The half of h that reaches an edge is `going` on to another dependent, or `sealed`. A `link` is an arc with
    all that lies under it.
    """
    (r, arcs, root), n, v = _begin(form), form.n, over(form.valences)
    stop, go, total = r.weights["stop"], r.weights["go"], r.total
    going, sealed = r.table("going", n, n + 1, form.valences), r.table("sealed", 2, n, n + 1)
    link, h = r.table("link", n, n), starts(n)
    for side in (LEFT, RIGHT):
        going[h, h + side, 0], sealed[side, h, h + side] = go[h, side, 0], stop[h, side, 0]

    for width in range(1, n):
        first = starts(n - width)
        last, k = first + width, first + 1 + over(width)
        for side, h, far, d in ((LEFT, last, first, k - 1), (RIGHT, first, last, k)):
            link[h, far] = (going[h, k, v] * sealed[1 - side, far, k]).sum(k) * arcs[h, far, v, 0]
            half = (link[h, d] * sealed[side, d, far + side]).sum(d)
            going[h, far + side, form.valences - 1] = half * go[h, side, 1]
            sealed[side, h, far + side] = half * stop[h, side, 1]

    if "seams" not in r.weights:
        h, j = over(n), 1 + starts(n)
        total[j] = sealed[LEFT, h, 0] * root[h, 0] * sealed[RIGHT, h, j]
        return r
    begun, total[0] = r.table("begun", n), r.one  # all before a root, and its left half
    for end in range(1, n + 1):
        i, h = over(end), over(end)
        begun[end - 1] = (total[i] * sealed[LEFT, end - 1, i]).sum(i) * root[end - 1, 0]
        total[end] = (begun[h] * sealed[RIGHT, h, end]).sum(h) * r.weights["seams"][end]
    return r


@lru_cache(maxsize=64)
def headed_spans(form: Form, order: Order) -> Recurrence:
    """O(n⁴) (Eisner and Satta 1999): an `item` is a span with its head, which is zero for a head outside it.

    A `hook` is a sealed span as the dependent of h, with its own head summed out. Valence needs no state, as a
    head has a dependent on a side exactly when its span reaches past it. "either" has items for both orders.
    """
    (r, arcs, root), n, v, word = _begin(form), form.n, over(form.valences), over(form.n)
    orders = ("right_first", "left_first") if order == "either" else (order,)
    item, hook = r.table("item", len(orders), n + 1, n + 1, n), r.table("hook", 2, n + 1, n + 1, n)
    sealed, going = r.table("sealed", n + 1, n + 1, n), r.table("going", 2, n, n + 1, form.valences)
    stops, o, sides, h = r.table("stops", n, 2, 2), over(len(orders)), over(2), starts(n)
    stop, has_left, has_right = r.weights["stop"], over(2), over(2)
    stops[h, has_left, has_right] = stop[h, LEFT, has_left] * stop[h, RIGHT, has_right]
    two_sided = r.table("two-sided", n)
    two_sided[h] = stops[h, 1, 1] * r.optional("turns", h)
    for distance in range(n - 1):
        i, valence = starts(n - distance), min(distance, 1)
        for side, h, edge in ((LEFT, i + distance, i), (RIGHT, i, i + distance + 1)):
            going[side, h, edge, min(valence, form.valences - 1)] = r.weights["go"][h, side, valence]

    for width in range(1, n + 1):
        i = starts(n - width + 1)
        j, k, h = i + width, i + 1 + over(width - 1), i + over(width)
        span = r.optional("span_scores", i, j) * r.optional("label_scores", i, j, h)
        if width == 1:
            item[o, i, j, h] = span
            sealed[i, j, i] = item[0, i, j, i] * stops[i, 0, 0]
        else:
            grown = r.table(f"grown {width}", len(orders), 2, n - width + 1, width)  # by the last side taken
            for way, name in enumerate(orders):
                head = j - 1 if name == "left_first" else h
                grown[way, LEFT, i, head - i] = hook[LEFT, i, k, head] * item[way, k, j, head]
                head = i if name == "right_first" else h
                grown[way, RIGHT, i, head - i] = item[way, i, k, head] * hook[RIGHT, k, j, head]
            item[o, i, j, h] = grown[o, sides, i, h - i] * span.stored()
            inner = i + 1 + over(width - 2)
            sealed[i, j, i] = item[0, i, j, i] * stops[i, 0, 1]
            sealed[i, j, inner] = item[o, i, j, inner] * two_sided[inner]
            sealed[i, j, j - 1] = item[0, i, j, j - 1] * stops[j - 1, 1, 0]
        if width < n:
            reach = (sealed[i, j, h] * arcs[word, h, v, 0]).sum(h)
            hook[LEFT, i, j, word] = reach * going[LEFT, word, j, v]
            hook[RIGHT, i, j, word] = reach * going[RIGHT, word, i, v]

    if "seams" not in r.weights:
        j = 1 + starts(n)
        r.total[j] = sealed[0, j, word] * root[word, 0]
        return r
    r.total[0] = r.one
    for end in range(1, n + 1):
        i = over(end)
        last_root = (sealed[i, end, word] * root[word, 0]).sum(word)
        r.total[end] = (r.total[i] * last_root).sum(i) * r.weights["seams"][end]
    return r
