"""The meta keys of an experiment file: their types, and the sbatch options."""
