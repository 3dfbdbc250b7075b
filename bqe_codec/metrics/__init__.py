"""Quality and rate measures."""
