"""The post filter: the `Enhancer`, its window, and the model families."""
