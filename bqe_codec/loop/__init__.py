"""The in-loop tools. Their arithmetic is frozen by the tool version in the stream."""
