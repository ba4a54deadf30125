"""The forwarder: request topic, model server, result topic."""
