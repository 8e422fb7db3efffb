"""The built-in GPU test, which needs only the driver and python3."""
