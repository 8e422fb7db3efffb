"""Turns verdicts into reboots and replacements: one state machine, its guards, and a back end for each platform."""
