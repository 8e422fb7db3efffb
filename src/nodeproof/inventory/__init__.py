"""Turns the text of `--nodes` into targets."""
