"""Stages that make several calls for one request: `parallel` and `each`."""
