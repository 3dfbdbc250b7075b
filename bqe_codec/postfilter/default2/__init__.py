"""The integer family of `default` and `small`. Its output is the same on every machine, and never changes."""
