"""Runs commands on a node: over Fabric, over OpenSSH, or on this machine."""
