"""Batch jobs: a file in, and one result for each of its records out."""
