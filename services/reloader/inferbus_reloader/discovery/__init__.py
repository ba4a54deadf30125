"""Finds replicas, and announces the changes."""
