"""Real SSH nodes on loopback, each with its own sshd, processes, boot id, /sys and kernel log."""
