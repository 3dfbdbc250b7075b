"""Control of the user's codec: patching it, encoding and decoding."""
