"""The forward weights on a CPU: of a batch, for the rule sets that gain by a kernel, and of one word more."""

import numpy as np
import torch

from pcfg_torch.kernels.prefixes import columns
from pcfg_torch.kernels.prefixes.dense import dense_forward
from pcfg_torch.kernels.prefixes.forms import Columns, Forward, HostGrammar, Job
from pcfg_torch.kernels.runtime.cpu import array, in_parallel, rows_by_thread


def forward(job: Job) -> Forward | None:
    if job.dense:
        return dense_forward(*job.dense(), job.first)
    if not job.sparse:
        return None
    inside, down, lengths = job.inside(), job.sparse(), array(job.lengths)
    found = job.first.new_full((*inside.shape[:2], len(job.first)), -torch.inf)
    found[:, 0] = job.first
    table, out = array(inside), found.numpy()
    in_parallel(
        lambda rows: [columns.all_steps(down, table[row], out[row, : lengths[row] + 1]) for row in rows],
        rows_by_thread(lengths),
    )
    return Forward(found, inside[:, 0, 1:].double())


def advance(grammar: HostGrammar, before: Columns, word: np.ndarray) -> Columns:
    """`word` is its log-weight under each preterminal."""
    shape = len(before.cells) + 1, columns.HEADER + len(grammar.up.starts) - 1
    column, parents, whole = np.empty(shape), np.empty(shape), np.empty_like(before.forward)
    parents[:-1], after = before.parents, before.forward.copy()
    earlier = np.fromiter(map(torch.Tensor.data_ptr, before.cells), np.int64)
    columns.fill_column(grammar.up, word, earlier, column, whole)
    columns.step(grammar.down, column, parents, after)
    weights = np.append(after[-len(word) :] + grammar.word_totals, np.logaddexp.reduce(whole + grammar.root))
    prefix = np.logaddexp.reduce(weights)
    if prefix > -np.inf:
        prefix, weights = prefix - grammar.log_total, weights - prefix
    return Columns(np.array(prefix), weights, after, (*before.cells, torch.from_numpy(column)), parents)
