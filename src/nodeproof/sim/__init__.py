"""Simulated nodes, which answer commands with text in the real tools' formats."""
