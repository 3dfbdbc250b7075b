"""The user's codec as a process: patching, conditions, encoding and decoding."""
