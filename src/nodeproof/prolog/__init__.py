"""`nodeproof prolog`: checks this node as a Slurm job starts on it, or as Slurm's health check."""
