"""One launch: its launcher, environment, container, checks and sbatch options."""
