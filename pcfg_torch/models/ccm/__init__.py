"""The constituent-context model, plain and log-linear."""

from pcfg_torch.models.ccm.loglinear import LogLinearCCM
from pcfg_torch.models.ccm.model import CCM

__all__ = ["CCM", "LogLinearCCM"]
