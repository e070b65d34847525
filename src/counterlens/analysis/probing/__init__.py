"""Reading a target from activations, and judging the reading against its baselines."""
