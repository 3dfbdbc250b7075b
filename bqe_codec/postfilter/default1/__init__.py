"""The floating-point family of release 0.1. Weights, exports and guided streams depend on it, so it does not change."""
