"""What runs asked for beside what they used, and what to ask for next time."""
