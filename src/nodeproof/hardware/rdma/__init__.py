"""EFA, InfiniBand and RoCE cards: their ports, their counters and the benchmarks that run through them."""
