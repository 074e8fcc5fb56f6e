"""Count-based learners, as `torch.optim.Optimizer`s."""

from pcfg_torch.optim.ccm import CCM
from pcfg_torch.optim.counting import CountOptimizer
from pcfg_torch.optim.em import EM, MLE

__all__ = ["CCM", "EM", "MLE", "CountOptimizer"]
