"""What `pcfg check` does: each backend against the reference, on the user's own device."""
