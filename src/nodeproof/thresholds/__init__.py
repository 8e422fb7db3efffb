"""Typed, layered thresholds and hardware profiles."""
