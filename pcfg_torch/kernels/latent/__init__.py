"""Sums over a packed forest whose items carry latent annotations."""
