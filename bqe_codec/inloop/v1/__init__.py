"""In-loop tools, version 1. Streams depend on their arithmetic, so it does not change."""
