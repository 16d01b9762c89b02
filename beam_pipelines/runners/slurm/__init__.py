"""Runs a command's job on a Flink of its own, on the nodes of a Slurm allocation."""
