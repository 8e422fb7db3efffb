"""Trainium and Inferentia: the driver's counters, the Neuron tools, and load on the cores."""
