"""`--via pod`: a privileged pod on each Kubernetes node, whose commands run in the host's namespaces."""
