"""A stage: one step of a pipeline. It carries arrival times, and drops what would be late."""
