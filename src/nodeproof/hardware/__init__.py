"""A module for each outside tool: its command, its parser and its facts."""
