"""Trainium and Inferentia."""

from typing import Annotated, Literal

from msgspec import Struct

from nodeproof.thresholds.figure import figure, setting


class Neuron(Struct, frozen=True):
    devices: Annotated[int, figure("devices", "Neuron devices in a node")] | None = None
    cores: Annotated[int, figure("cores", "Logical NeuronCores on each device, as shipped", least=1)] | None = None
    corrected: Annotated[int, figure("errors", "The most corrected ECC errors of one kind on a device")] | None = None
    storm: Annotated[int, figure("errors", "Corrected ECC errors in one load that rule a node out", least=1)] = 100_000
    busbw: Annotated[float, figure("GB/s", "Least bus bandwidth of an all-reduce over one node's cores")] | None = None
    backend: Annotated[
        Literal["auto", "xla", "neuron", "gloo"],
        setting("PyTorch's back end for the training workload. With gloo it runs on the CPU, and tests no core"),
    ] = "auto"
