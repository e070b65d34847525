"""Editing a model's activations, to see whether it uses its counters."""
