"""What a backend decides. Nothing here does I/O or reads a clock."""
