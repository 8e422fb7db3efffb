"""Talks to Slurm, Kubernetes and AWS. The libraries for the last two are extras, imported only when used."""
