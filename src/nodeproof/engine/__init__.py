"""Runs a fleet's commands in stages and keeps what they print, with no knowledge of pytest."""
