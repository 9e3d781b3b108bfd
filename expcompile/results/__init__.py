"""What programs measured: finding their files, reading them, and comparing tasks."""
