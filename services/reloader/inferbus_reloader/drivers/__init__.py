"""One driver for each kind of server. `base.py` has what the updater asks of them."""

from inferbus.config.reloader import ReloaderSettings
from inferbus.errors import missing_extra
from inferbus_reloader.drivers.base import Driver, ServerFailed
from inferbus_reloader.drivers.mlserver import MlServer
from inferbus_reloader.drivers.triton import Configs, Triton


def make_driver(fleet: str, address: str, settings: ReloaderSettings, configs: Configs) -> Driver:
    server = settings.server_of(fleet)
    if server == "triton":
        return Triton(address, settings, configs)
    if server == "mlserver":
        return MlServer(address, settings)
    try:
        from inferbus_reloader.drivers.tfserving import TfServing
    except ModuleNotFoundError:
        problem = missing_extra("a TensorFlow Serving fleet", "reloader")
        raise ServerFailed(f"{problem}; for another server, set its `server` under reloader.fleets") from None
    return TfServing(address, settings)
