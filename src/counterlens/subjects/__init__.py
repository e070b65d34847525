"""Talking to a model: strings in, activations and answers out."""
