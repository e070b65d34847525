"""Counter machines, the built-in languages, samplers and corpus files."""
