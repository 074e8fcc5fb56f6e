"""Grammars with latent annotations."""

from pcfg_torch.models.latent.model import LatentPCFG
from pcfg_torch.models.latent.settings import LatentSettings

__all__ = ["LatentPCFG", "LatentSettings"]
