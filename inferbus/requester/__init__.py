"""Sends requests, follows their outcomes and looks them up, for the client, the gateway and batch jobs."""
