"""Execution of a sweep's jobs, in a local worker pool or on a Slurm cluster."""
