"""Talking to Kafka: connections, topics, reading and writing."""
