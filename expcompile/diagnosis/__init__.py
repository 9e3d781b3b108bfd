"""Why a run failed: its logs, the kinds of failure, and what a job does about its own end."""
