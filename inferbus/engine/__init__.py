"""The engine that every request passes through. Start with `engine.py`."""
