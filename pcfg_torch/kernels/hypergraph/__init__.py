"""Inside and outside passes over lists of edges, whose items may have latent annotations."""
