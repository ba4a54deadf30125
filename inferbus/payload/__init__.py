"""The bodies of requests and replies: JSON as text, content types, redaction, and the store for large ones."""
