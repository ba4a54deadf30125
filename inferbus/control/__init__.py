"""A name's control topic: commands for its services, and their reports."""
