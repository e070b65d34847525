"""All that counterlens knows of a model's anatomy: its hooks, its config and its initialisation.

Nothing outside this package reads a config, takes a hook's name apart, or imports TransformerLens.
"""
