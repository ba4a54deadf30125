"""`seldon`: Seldon Core 1. A record may hold JSON or protobuf, and is answered in its own encoding."""
