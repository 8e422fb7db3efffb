"""The kernel log, and the messages of each driver in it."""
