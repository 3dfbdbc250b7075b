"""The encode and decode conformance suite."""
