"""Checks and masks for what callers hand to a chart."""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import inf, nan

import torch
from torch import Tensor

from pcfg_torch.errors import InputError
from pcfg_torch.kernels import budget
from pcfg_torch.kernels.passes import Weights

Lengths = Tensor | Sequence[int] | None
Shapes = dict[str, tuple[int, ...]]
Brackets = Sequence[Iterable[tuple[int, int]]] | None


class ChartTooLarge(InputError, MemoryError):
    """Raised before anything is allocated, so a caller can try again with fewer sentences."""


def checked_lengths(lengths: Lengths, batch: int, longest: int) -> Tensor:
    """Lengths as a CPU tensor, where loops can read them without waiting for a GPU."""
    if batch < 1 or longest < 1:
        raise ValueError(f"a chart needs at least one sentence and one word, got {batch} of length {longest}")
    if lengths is None and not (torch.compiler.is_compiling() or torch.is_inference_mode_enabled()):
        return torch.full((batch,), longest, device="cpu")
    found = torch.as_tensor([longest] * batch if lengths is None else lengths, device="cpu")
    if found.shape != (batch,) or found.is_floating_point() or found.dtype == torch.bool:
        raise ValueError(f"lengths must be {batch} integers, got {found.dtype} of shape {list(found.shape)}")
    if torch.compiler.is_compiling():  # the values are known only when the program runs
        torch._assert_async(((found >= 1) & (found <= longest)).all(), "a length is outside the padded batch")
        return found.long()
    values = found.tolist()
    for row, length in enumerate(values):
        if not 1 <= length <= longest:
            raise ValueError(f"lengths[{row}] is {length}, but must be between 1 and {longest}")
    with torch.inference_mode(False):  # autograd will save it when marginals are asked for
        return torch.tensor(values, device="cpu")


def in_one_precision(weights: Weights) -> Weights:
    """The weights in their widest type, and at least float32."""
    devices = {name: weight.device for name, weight in weights.items()}
    first = next(iter(devices.values()))
    if any(device != first for device in devices.values()):
        raise ValueError(
            f"all weights must be on one device, got { {name: str(d) for name, d in devices.items()} }"
        )
    if first.type == "mps":
        raise InputError("charts need float64, which the device mps lacks; use cpu or cuda")
    dtype = reduce(torch.promote_types, (weight.dtype for weight in weights.values()), torch.float32)
    return {name: weight if weight.dtype == dtype else weight.to(dtype) for name, weight in weights.items()}


def largest_finite(weights: Weights) -> dict[str, float]:
    """Each weight's greatest size, leaving out -inf but not NaN or +inf. Pruning may have left it empty."""
    known = {
        name: w.detach().nan_to_num(nan, inf, 0).abs_().amax() for name, w in weights.items() if w.numel()
    }
    return dict(zip(known, torch.stack(list(known.values())).tolist() if known else [], strict=True))


def require_numbers(weights: Weights) -> float:
    """A walk cannot answer NaN, so it refuses weights that are NaN or +inf. Returns the greatest size."""
    sizes = largest_finite(weights)
    for name, size in sizes.items():
        if not size < inf:
            raise InputError(
                f"the log-weights {name!r} hold {size}, so no structure can be chosen; they may be -inf, but "
                "not NaN or +inf. If a model made them, its training has diverged"
            )
    return max(sizes.values(), default=0)


def require_positive(k: int) -> None:
    if k < 1:
        raise ValueError(f"k must be at least 1, got {k}")


def word_mask(lengths: Tensor, longest: int, device: torch.device) -> Tensor:
    """[B, n], true at real words."""
    return (torch.arange(longest, device="cpu") < lengths[:, None]).to(device)


def span_mask(lengths: Tensor, longest: int, device: torch.device) -> Tensor:
    """[B, n + 1, n + 1], true at the spans [start, end) that lie in their sentence."""
    ends = torch.arange(longest + 1, device=device) <= lengths.to(device).view(-1, 1, 1)
    return ends.expand(-1, longest + 1, -1).triu(1)


def span_weights(
    scores: Tensor | None, required: Brackets, forbidden: Brackets, lengths: Tensor, like: Tensor, labels: int
) -> Weights:
    """The weights "span_scores" and "label_scores", where needed; `like` is any [B, n, ...] weight."""
    batch, longest = like.shape[:2]
    shape = (batch, longest + 1, longest + 1)
    weights = {}
    if scores is not None:
        if scores.shape not in (shape, (*shape, labels)):
            raise ValueError(
                f"span_scores must have shape {list(shape)} or {[*shape, labels]}, got {list(scores.shape)}"
            )
        real = span_mask(lengths, longest, scores.device)
        if scores.dim() == 3:
            weights["span_scores"] = scores.where(real, 0)
        else:
            weights["label_scores"] = scores.where(real[..., None], 0)
    if required is not None or forbidden is not None:
        banned = torch.zeros(shape, dtype=torch.bool, device="cpu")
        marks = banned.numpy()
        for row, start, end in _each_bracket("forbidden", forbidden, lengths):
            marks[row, start, end] = True
        for row, start, end in _each_bracket("required", required, lengths):
            # A binary tree holds a bracket exactly when nothing in it crosses the bracket.
            marks[row, :start, start + 1 : end] = marks[row, start + 1 : end, end + 1 :] = True
        free = weights["span_scores"] if "span_scores" in weights else like.new_zeros(shape)
        weights["span_scores"] = free.masked_fill(banned.to(like.device), -inf)
    return weights


def _each_bracket(name: str, brackets: Brackets, lengths: Tensor) -> Iterable[tuple[int, int, int]]:
    if brackets is None:
        return
    if len(brackets) != len(lengths):
        raise ValueError(
            f"{name} needs a list of brackets for each of {len(lengths)} sentences, got {len(brackets)}"
        )
    for row, (spans, length) in enumerate(zip(brackets, lengths.tolist(), strict=True)):
        for start, end in spans:
            if not 0 <= start < end <= length:
                raise ValueError(f"{name}[{row}] has ({start}, {end}), which is no span of {length} words")
            yield row, start, end


def require_memory(numbers: float, like: Tensor, lengths: Tensor) -> None:
    """Refuse a chart of so many numbers before it is allocated. A GPU's allocator does its own refusing."""
    needed = numbers * like.element_size() / 1e9
    if like.is_cpu and needed > (limit := budget.free_bytes(like.device) / 1e9):
        raise ChartTooLarge(
            f"a chart for {len(lengths)} sentence(s) of up to {int(lengths.max())} words needs about "
            f"{needed:.3g} GB, over the limit of {limit:g}; use smaller batches or shorter sentences, "
            "or raise the environment variable PCFG_MAX_CHART_GB"
        )
