"""Keeps an emitted table right when an event is served out of its source's order."""
