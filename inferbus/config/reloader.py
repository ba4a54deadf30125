"""The settings of the reloader."""

from inferbus.config.step import TlsSettings
from inferbus.config.values import Count, Duration, Port, PositiveDuration, Section, key
from inferbus_schemas.fleets import Server


class FleetSettings(Section):
    server: Server = key("tfserving", "What its replicas run.")


class ReloaderSettings(Section):
    fleets: dict[str, FleetSettings] = key({}, "Fleets by name. One that is not listed runs TensorFlow Serving.")
    concurrency: Count = key(8, "Serving replicas of one fleet that are changed at once.")
    audit_interval: PositiveDuration = key("10s", "How often each replica is checked.")
    call_timeout: PositiveDuration = key("10s", "The longest that a call to a replica may take, unless it loads.")
    load_timeout: PositiveDuration = key("10m", "The longest that a replica may take to load a version.")
    unload_wait: Duration = key("2m", "The longest that an unload waits for services that still call the version.")
    disk_poll: PositiveDuration = key("1s", "The replicas' `--file_system_poll_wait_seconds`.")
    labels_for_unavailable: bool = key(False, "The replicas have `--allow_version_labels_for_unavailable_models`.")
    require_visible_paths: bool = key(False, "Halt a rollout whose base path the reloader cannot see.")
    allow_addresses: list[str] | None = key(
        None,
        "Patterns that a replica's `host:port` must match, for the reloader and for services with a `fleet`. "
        "Unset means any private or loopback address.",
    )
    use_tls: bool = key(False, "Reach replicas over TLS.")
    tls: TlsSettings = TlsSettings()
    http_port: Port | None = key(None, "Serve `/metrics`, `/healthz` and `/readyz` here. 0 picks a free port.")
    http_host: str = key("127.0.0.1", "The address that `http_port` is bound to.")

    def server_of(self, fleet: str) -> Server:
        return self.fleets.get(fleet, FleetSettings()).server
