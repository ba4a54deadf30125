"""The settings of OpenAI's Files and Batches API, for the gateway and `inferbus batch-worker`."""

from inferbus.config.values import Count, Port, Section, Size, key


class BatchesSettings(Section):
    folder: str | None = key(None, "Where files are kept if `payloads.store` is unset. `inferbus up` picks one.")
    max_file_bytes: Size = key("2GB", "A larger upload gets 413.")
    max_jobs: Count = key(16, "Jobs of one token, and of about one size, that a worker runs at once.")
    http_port: Port | None = key(None, "Where a worker serves `/metrics`, `/healthz` and `/readyz`.")
    http_host: str = key("127.0.0.1", "The address that `http_port` is bound to.")
