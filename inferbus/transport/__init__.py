"""Connections to model servers, shared by the protocols."""
