"""`launch.retry`: what a job does about its own failure, and what is remembered of it."""
