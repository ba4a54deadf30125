"""What a long-running service needs around its engine: signals, logs and the HTTP endpoints."""
