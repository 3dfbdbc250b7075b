"""The BQE networks and their weights."""
