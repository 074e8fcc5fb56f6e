"""A notation for any chart. `pt.RecurrenceChart` derives every query, on every device, from what is written in it.

    r = Recurrence(n, segment=(n + 1, n + 1))
    r.total[0] = r.one
    for j in range(1, n + 1):
        i = over(j)
        r.total[j] = r.total[i] * r.weights["segment"][i, j]

As in `einsum`, each term is summed over the axes that the left side lacks. Nothing is computed, and there is no
batch axis. A cell is assigned at most once, before it is read, and is zero otherwise.
"""

from pcfg_torch.recurrence.indices import Index, over, starts
from pcfg_torch.recurrence.notation import Cells, Recurrence, Table

__all__ = ["Cells", "Index", "Recurrence", "Table", "over", "starts"]
