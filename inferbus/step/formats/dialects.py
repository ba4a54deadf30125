"""The formats that a forwarder can speak: its own, and those of the systems that it replaces."""

from collections.abc import Callable

from inferbus.config import ModelSettings
from inferbus.config.forwarder import Dialect
from inferbus.protocols.base import ModelProtocol
from inferbus.step.formats.format import Format
from inferbus.step.formats.llm_engine import llm_engine
from inferbus.step.formats.mlserver import mlserver
from inferbus.step.formats.native import Native
from inferbus.step.formats.seldon import seldon_v1, seldon_v2

DIALECTS: dict[Dialect, Callable[[Native, ModelSettings, ModelProtocol], Format]] = {
    "native": lambda native, *_: native.as_format(),
    "mlserver": mlserver,
    "seldon-v1": seldon_v1,
    "seldon-v2": seldon_v2,
    "llm-engine": llm_engine,
}
