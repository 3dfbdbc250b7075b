"""The integer family of `small`. Its output is the same on every machine, and never changes."""
