"""Restores the points that scaled geometry lost, and gives them colours. It is the same on every machine."""
