"""Trainium and Inferentia."""

from typing import Annotated

from msgspec import Struct

from nodeproof.thresholds.figure import figure


class Neuron(Struct, frozen=True):
    devices: Annotated[int, figure("devices", "Neuron devices in a node")] | None = None
    cores: Annotated[int, figure("cores", "Logical NeuronCores on each device, as shipped", least=1)] | None = None
