"""A module for each part of a simulated node. Importing one registers its faults and its answers."""
