"""Views of tables [B, start, end, ...]."""

from torch import Tensor
from torch.nn.functional import pad


def children(table: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Views [B, start, split, ...] of the left and right children of all spans, in a table [B, start, end, ...]."""
    (batch, boundaries, _, *rest), (by_batch, by_start, by_end, *inner) = table.shape, table.stride()
    shape = (batch, boundaries - width, width - 1, *rest)
    diagonal = by_start + by_end
    origin = table.storage_offset()
    left = table.as_strided(shape, (by_batch, diagonal, by_end, *inner), origin + by_end)
    return left, table.as_strided(
        shape, (by_batch, diagonal, by_start, *inner), origin + by_start + width * by_end
    )


def spans_of(table: Tensor, width: int) -> Tensor:
    """A view [B, start, ...] of the spans of one width."""
    return table.diagonal(width, 1, 2).movedim(-1, 1)


def resized(tensor: Tensor, size: int, axes: int) -> Tensor:
    """Cut or zero-pad so many axes after the batch's."""
    extra = size - tensor.shape[1]
    return pad(tensor, (0, 0) * (tensor.dim() - 1 - axes) + (0, extra) * axes) if extra else tensor
