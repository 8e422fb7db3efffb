"""The `nodeproof` command."""
