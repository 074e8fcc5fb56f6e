"""Trees over span scores alone."""
