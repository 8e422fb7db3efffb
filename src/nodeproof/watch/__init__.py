"""`nodeproof watch`: the passive checks, again and again, with an event for each change."""
