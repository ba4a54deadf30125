"""HTTP in front of the topics, and a console."""
