"""Models: modules from a batch of sentences to a chart."""

from pcfg_torch.models.base import Batch, Data, Model, Settings, Stage
from pcfg_torch.models.tables import Table

__all__ = ["Batch", "Data", "Model", "Settings", "Stage", "Table"]
