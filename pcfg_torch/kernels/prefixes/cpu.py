"""The forward weights on a CPU, for the rule sets that have a kernel."""

from pcfg_torch.kernels.prefixes.dense import dense_forward as dense_forward
from pcfg_torch.kernels.prefixes.sparse import sparse_forward as sparse_forward
