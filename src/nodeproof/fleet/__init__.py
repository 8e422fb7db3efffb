"""Pure functions over a whole fleet: profiles, common causes, verdicts and the gate."""
