"""NVIDIA's Data Center GPU Manager: its diagnostic, its health watches and its policy violations."""
