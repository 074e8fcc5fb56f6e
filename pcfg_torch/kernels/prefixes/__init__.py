"""The forward weights of prefixes, from a filled chart."""
