"""Collectives within and between nodes: NCCL and NCCOM."""
