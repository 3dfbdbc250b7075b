"""Test-condition runs and their reports."""
