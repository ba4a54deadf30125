"""The wire formats of model servers. `make protos` makes the Python from the `.proto` files.

Only field numbers matter on the wire, so the messages live in packages of our own and cannot clash
with a server's own stubs in the same process.
"""
