"""`Model`, which every family extends, and its records."""

from pcfg_torch.base_model.model import Model
from pcfg_torch.base_model.records import Annotation, Batch, Data, Parse, Settings, Stage, Terms, model_input

__all__ = ["Annotation", "Batch", "Data", "Model", "Parse", "Settings", "Stage", "Terms", "model_input"]
