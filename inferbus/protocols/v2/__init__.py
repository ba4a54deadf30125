"""`v2`: the Open Inference Protocol, as MLServer, KServe and Triton speak it.

A record may hold JSON or protobuf, over either transport, and is answered in its own encoding.
"""
