"""Enhancement of a sequence, frame by frame."""
