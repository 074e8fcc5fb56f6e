"""Semirings: what "sum" and "product" mean in a chart's recurrence (Goodman 1999)."""

from abc import ABC, abstractmethod
from math import inf, prod

import torch
from torch import Tensor

__all__ = ["LOG", "MAX", "Semiring"]

_BROADCAST_ELEMENTS = 2**22


class Semiring(ABC):
    """Subclass this and pass an instance to `chart.total`.

    Zero and one are `convert(-inf)` and `convert(0)`. A value of several numbers keeps them on a new first axis:
    recurrences count their axes from the right, so every `dim` is negative.
    """

    @abstractmethod
    def convert(self, log_weights: Tensor) -> Tensor: ...

    @abstractmethod
    def times(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def sum(self, values: Tensor, dim: int) -> Tensor: ...

    def plus(self, *terms: Tensor) -> Tensor:
        return self.sum(torch.stack(torch.broadcast_tensors(*terms), -1), -1)

    def star(self, values: Tensor) -> Tensor:
        """1 + x + x² + ..., needed only for grammars with unary cycles."""
        raise NotImplementedError(f"{type(self).__name__} needs a `star` method to sum unary cycles")

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """[..., m, k] x [..., k, n], a few rows at a time so that the broadcast stays small."""
        per_row = prod(torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])) * b.shape[-2] * b.shape[-1]
        columns = b.mT.contiguous().unsqueeze(-3)
        blocks = a.split(max(1, _BROADCAST_ELEMENTS // per_row), -2)
        return torch.cat([self.sum(self.times(rows.unsqueeze(-2), columns), -1) for rows in blocks], -2)

    def scatter(self, values: Tensor, index: Tensor, size: int) -> Tensor:
        """Sum the last axis into `size` bins, `values[..., i]` going to bin `index[i]`."""
        zero = self.convert(values.new_full((1,), -inf))
        zero = zero.view(*zero.shape[:-1], *[1] * (values.dim() - zero.dim()), 1)
        padded = torch.cat([values, zero.expand(*values.shape[:-1], 1)], -1)
        bins, order = index.sort(stable=True)
        place = torch.arange(len(index), device=index.device) - torch.searchsorted(bins, bins)
        members = index.new_full((size, int(place.max()) + 1 if len(index) else 1), len(index))
        members[bins, place] = order
        return self.sum(padded[..., members], -1)


class Max(Semiring):
    """The log-weight of the best structure."""

    def convert(self, log_weights: Tensor) -> Tensor:
        return log_weights

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor, dim: int) -> Tensor:
        return values.amax(dim)

    def star(self, values: Tensor) -> Tensor:
        _require_convergence(values)
        return torch.zeros_like(values)

    def scatter(self, values: Tensor, index: Tensor, size: int) -> Tensor:
        empty = values.new_full((*values.shape[:-1], size), -inf)
        return empty.scatter_reduce(-1, index.expand_as(values), values, "amax")


class Log(Semiring):
    """The log of the total weight. Exact for any weights, with no NaN in derivatives of any order at -inf."""

    def convert(self, log_weights: Tensor) -> Tensor:
        return log_weights

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor, dim: int) -> Tensor:
        peak = _shift(values.detach().amax(dim, keepdim=True))
        total = (values - peak).exp().sum(dim)
        return _log(total, total == 0) + peak.squeeze(dim)

    def star(self, values: Tensor) -> Tensor:
        _require_convergence(values)
        return -(-values.expm1()).log()

    def scatter(self, values: Tensor, index: Tensor, size: int) -> Tensor:
        peak = _shift(MAX.scatter(values.detach(), index, size))
        total = torch.zeros_like(peak).index_add(-1, index, (values - peak[..., index]).exp())
        return _log(total, total == 0) + peak

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """A GEMM of shifted exponentials; the entries that it leaves too small are redone as logs."""
        if is_traced(a) or is_traced(b):
            return super().matmul(a, b)
        a_peak, b_peak = _shift(a.detach().amax(-1, keepdim=True)), _shift(b.detach().amax(-2, keepdim=True))
        product = _gemm((a - a_peak).exp(), (b - b_peak).exp())
        tiny = product < torch.finfo(product.dtype).tiny ** (1 / 3)  # so that 1 / product³ is finite
        result = _log(product, tiny) + a_peak + b_peak
        if not tiny.any():
            return result
        possible = _gemm((a > -inf).to(a.dtype), (b > -inf).to(b.dtype)) > 0
        *batch, row, column = where = (tiny & possible).nonzero(as_tuple=True)
        rows = a.expand(*product.shape[:-2], -1, -1)[*batch, row]
        columns = b.mT.expand(*product.shape[:-2], -1, -1)[*batch, column]
        return result.index_put(where, self.sum(rows + columns, -1))


def is_traced(tensor: Tensor) -> bool:
    """Whether the compiler or `torch.func` hides the values, so that no branch may depend on them."""
    return torch.compiler.is_compiling() or torch.func.debug_unwrap(tensor) is not tensor


def _gemm(a: Tensor, b: Tensor) -> Tensor:
    terms = prod(torch.broadcast_shapes(a[..., None].shape, b[..., None, :, :].shape))
    if a.shape[-1] == 1 or terms in (a.numel(), b.numel()):
        # It or its gradient is an outer product, for which torch on CUDA would need a C compiler.
        return (a[..., None] * b[..., None, :, :]).sum(-2)
    return torch.einsum("...mk,...kn->...mn", a, b)  # unlike matmul, never copies a broadcast operand


def _shift(peak: Tensor) -> Tensor:
    return peak.masked_fill(peak == -inf, 0)


def _log(values: Tensor, zero: Tensor) -> Tensor:
    return values.masked_fill(zero, 1).log().masked_fill(zero, -inf)


def _require_convergence(cycles: Tensor) -> None:
    if (cycles > -8 * torch.finfo(cycles.dtype).eps).any():  # 0.1 + 0.2 + 0.7 is 1, however it rounds
        raise ValueError(
            "the unary rules form cycles of total weight 1 or more, so the sum over trees diverges; "
            "lower their weights or remove a rule from the cycle"
        )


LOG, MAX = Log(), Max()
