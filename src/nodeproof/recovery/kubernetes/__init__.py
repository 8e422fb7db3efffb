"""Recovery on Kubernetes."""
