"""What a request waits for. Every backend has the same port, so one can wrap any other."""
