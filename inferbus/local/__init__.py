"""Running on one machine: embedded Kafka, child processes and the demo."""
