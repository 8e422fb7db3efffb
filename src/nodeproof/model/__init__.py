"""The plain data that every other package passes around."""
