"""Lexicalized grammars take the kernel of any recurrence. Not yet run on a GPU, nor timed beside `tensor`."""

from pcfg_torch.kernels.recurrence.triton import inside_pass

__all__ = ["inside_pass"]
