"""What a program's source says about it. The source is parsed, never run."""
