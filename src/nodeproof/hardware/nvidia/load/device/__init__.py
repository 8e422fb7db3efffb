"""The device code: its CUDA source, the PTX that the driver compiles, and the script that builds it."""
