"""What runs a job: Slurm, or this machine."""
