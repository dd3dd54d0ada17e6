"""What the models of all tasks share: matching their size, counting, probes and weight files."""
