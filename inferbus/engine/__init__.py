"""The engine: it takes records from a source, has backends answer them, and gives the writes to a sink."""
