"""Projective dependency trees."""

from pcfg_torch.chart.dependency.chart import DependencyChart

__all__ = ["DependencyChart"]
