"""Observers of an engine. They watch requests pass, and decide nothing."""
