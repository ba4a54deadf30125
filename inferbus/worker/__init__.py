"""What a forwarder and a stage share: the wiring of their engines, signals and the HTTP endpoints."""
