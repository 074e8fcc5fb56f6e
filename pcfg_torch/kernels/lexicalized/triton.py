from pcfg_torch.kernels.recurrence.triton import inside_pass

__all__ = ["inside_pass"]
