"""The records that travel on inferbus topics."""
