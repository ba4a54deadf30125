"""A drop-in for `seldon-batch-processor`, through Kafka and a forwarder of its own."""
