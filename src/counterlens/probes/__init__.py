"""Tensors in, fitted probes out. Knows no language and no model."""
