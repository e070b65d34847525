"""Counter machines, stacks and real text: their labels, samplers and corpus files."""
