"""A rehearsal: a short, small copy of a job, which writes nowhere that the job does."""
