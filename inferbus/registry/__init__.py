"""Avro, Protobuf and JSON Schema, through a schema registry with Confluent's API."""
