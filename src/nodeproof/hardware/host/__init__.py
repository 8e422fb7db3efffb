"""The machine around the accelerators: its identity, disks, software and load."""
