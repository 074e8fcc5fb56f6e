"""Hypergraphs with annotations, over one tree a sentence, and over all of its bracketings."""

from functools import cache, partial
from itertools import product

from pcfg_torch.chart import Hypergraph, HypergraphChart
from pcfg_torch.kernels.hypergraph.graph import NO_CHILD
from tests.chart.cases import Case, random_weights

# Symbols by their number of annotations. The blocks of the rules (parent, left, right) overlap, as they may.
WORD, PHRASE, NARROW, ROOT = 2, 3, 1, 1
ENTRIES = 30


def sentence_forest(length, ambiguous):
    """Each item's size, and edges (parent, left, right, block)."""
    sizes, edges, items = [1], [], {}

    def add(size, ways):
        sizes.append(size)
        edges.extend((len(sizes) - 1, *way) for way in ways)
        return len(sizes) - 1

    for width in range(1, length + 1):
        for start in range(length - width + 1):
            end = start + width
            if width == 1:
                items[start, end] = add(NARROW if start % 2 else WORD, [(NO_CHILD, NO_CHILD, start)])
                continue
            splits = range(start + 1, end if ambiguous else start + 2)
            pairs = [(items[start, split], items[split, end]) for split in splits]
            ways = sorted((4 * sizes[left] + sizes[right], left, right) for left, right in pairs)
            size = PHRASE if (start, end) == (0, 2) else NARROW if width == 3 and start else WORD
            items[start, end] = add(size, [(left, right, block) for block, left, right in ways])
    add(ROOT, [(items[0, length], NO_CHILD, block) for block in (20, 25)[: 1 + ambiguous]])
    return sizes, edges


def latent_case(generator, lengths, scale, zeros, ambiguous, scored):
    sentences = [sentence_forest(length, ambiguous) for length in lengths]
    graph = Hypergraph.from_edges([edges for _, edges in sentences], [sizes[1:] for sizes, _ in sentences])
    shapes = {"rules": (ENTRIES,)}
    if scored:
        shapes["edge_scores"] = len(lengths), graph.most_edges
        shapes["annotation_scores"] = (*graph.sizes.shape, graph.width)

    def enumerate_derivations(w, row):
        sizes, edges = sentences[row]

        @cache
        def derivations(item):
            """Each as (annotation, uses, score)."""
            found = [(0, (), 0)] if item == NO_CHILD else []
            for place, (parent, left, right, block) in enumerate(edges):
                if parent != item:
                    continue
                rule = w["rules"][block:][: sizes[item] * sizes[left] * sizes[right]]
                rule = rule.view(sizes[item], sizes[left], sizes[right])
                for a, (b, first, x), (c, second, y) in product(
                    range(sizes[item]), derivations(left), derivations(right)
                ):
                    own = w["edge_scores"][row, place] + w["annotation_scores"][row, item, a] if scored else 0
                    found.append((a, (*first, *second, (place, a)), rule[a, b, c] + x + y + own))
            return found

        return [(tuple(sorted(uses)), score) for _, uses, score in derivations(len(sizes) - 1)]

    def parts(structure):
        length = len(structure) // 2  # a derivation has 2n - 1 nodes under its root
        edges = sentences[lengths.index(length)][1]
        return [(edges[place][0], annotation) for place, annotation in structure]

    weights = random_weights(generator, scale, zeros / 2, **shapes)
    return Case(
        weights, lambda w, **options: HypergraphChart(graph, **w, **options), enumerate_derivations, parts
    )


CASES = {
    "latent-tree": partial(latent_case, ambiguous=False, scored=False),
    "latent-forest": partial(latent_case, ambiguous=True, scored=True),
}
