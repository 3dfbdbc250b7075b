"""The in-loop tools, one folder for each version."""
