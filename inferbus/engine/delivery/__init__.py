"""The engine's two ends: the source of records, and the sink that writes and commits."""
