"""The record formats that a forwarder can speak: its own, and those of the systems that it replaces."""

from inferbus.config import ModelSettings, Topics
from inferbus.protocols.base import ModelProtocol
from inferbus_forwarder.dialects.llm_engine import LlmEngineIntake, LlmEngineOutlet
from inferbus_forwarder.dialects.mlserver import MlServerIntake, MlServerOutlet
from inferbus_forwarder.dialects.native import NativeIntake, NativeOutlet
from inferbus_forwarder.dialects.seldon import SeldonV1Intake, SeldonV1Outlet, SeldonV2Intake, SeldonV2Outlet

_DIALECTS: dict[str, tuple[type[NativeIntake], type[NativeOutlet]]] = {
    "native": (NativeIntake, NativeOutlet),
    "mlserver": (MlServerIntake, MlServerOutlet),
    "seldon-v1": (SeldonV1Intake, SeldonV1Outlet),
    "seldon-v2": (SeldonV2Intake, SeldonV2Outlet),
    "llm-engine": (LlmEngineIntake, LlmEngineOutlet),
}


def make_dialect(
    name: str, settings: ModelSettings, topics: Topics, protocol: ModelProtocol
) -> tuple[NativeIntake, NativeOutlet]:
    intake, outlet = _DIALECTS[settings.dialect]
    return intake(settings, topics, protocol), outlet(name, settings, topics)
