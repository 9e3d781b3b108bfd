"""A sweep's axes and points."""
