"""Configs: their keys, their files, and the checks on them."""

from pcfg_torch.training.config.files import load_config
from pcfg_torch.training.config.schema import Config

__all__ = ["Config", "load_config"]
