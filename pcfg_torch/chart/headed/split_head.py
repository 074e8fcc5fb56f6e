"""The cubic recurrence for dependency trees (Eisner 1996), in which a head's two sides grow apart.

With h a head and j the last word of its half, on either side of it:

    link[h, d]    = Σ_j  half[h, j] · arc(h, d, j ≠ h) · sealed[d, the word next to j]
    half[h, j]    = Σ_d  link[h, d] · sealed[d, j]
    sealed[h, j]  = half[h, j] · stop(h, j ≠ h)

No item covers a whole constituent, so spans can have no weights.
"""

import numpy as np

from pcfg_torch.chart.headed.graph import ONE, Graph, GraphBuilder
from pcfg_torch.chart.headed.tree import LEFT, RIGHT


def split_head_graph(length: int) -> Graph:
    """Leaves are arcs (head, dependent, side, valence), stop (head, side, valence) and root (head).

    Marks are (head, dependent, 0, 0).
    """
    build, words = GraphBuilder(), np.arange(length)
    head, other = np.nonzero(words[:, None] != words)
    side, distance = (other > head).astype(int), abs(other - head)

    def square(nodes: np.ndarray) -> np.ndarray:
        table = np.full((length, length, *nodes.shape[1:]), ONE, dtype=np.int32)
        table[head, other] = nodes
        return table

    columns = (column.repeat(2) for column in (head, other, side))
    arcs = square(build.leaves("arcs", *columns, np.tile([0, 1], len(head))).reshape(-1, 2))
    stops = build.leaves("stop", *np.indices((length, 2, 2)).reshape(3, -1)).reshape(length, 2, 2)
    links = square(build.items(3 * distance, np.stack([head, other, 0 * head, 0 * head], 1)))
    halves = square(build.items(3 * distance + 1))
    sealed = np.stack([square(build.items(3 * distance + 2))] * 2)  # the sides differ on the diagonal alone
    sealed[:, words, words] = stops[:, :, 0].T
    build.edges(sealed[side, head, other], halves[head, other], stops[head, side, 1])

    pair = np.repeat(np.arange(len(head)), distance)
    offset = np.arange(len(pair)) - (distance.cumsum() - distance)[pair]
    h, far, s = head[pair], other[pair], side[pair]
    near = h + (2 * s - 1) * offset
    beyond = near + 2 * s - 1
    build.edges(links[h, far], halves[h, near], arcs[h, far, offset.clip(max=1)], sealed[1 - s, far, beyond])
    build.edges(halves[h, far], links[h, beyond], sealed[s, beyond, far])

    roots = build.leaves("root", words)
    build.edges(build.items(np.array([3 * length])), sealed[LEFT, :, 0], sealed[RIGHT, :, -1], roots)
    return build.finish()
