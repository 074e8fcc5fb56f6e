"""The PCFG as probability tables."""

from pcfg_torch.models.pcfg.model import PCFG

__all__ = ["PCFG"]
