"""The keys of a thresholds file: a class for each section."""
