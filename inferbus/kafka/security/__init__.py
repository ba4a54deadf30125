"""TLS and SASL for Kafka's clients."""
