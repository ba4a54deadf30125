"""Speed and memory, measured on real Kafka beside peers in the same run."""
