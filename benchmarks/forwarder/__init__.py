"""The forwarder beside its peers. Each part prints its tables, and returns how it did against its targets."""
