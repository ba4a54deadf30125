"""How a request is read from a record, and how its outcome is written as records."""
