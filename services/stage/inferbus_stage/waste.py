"""Counts the model time that was spent on requests which this stage then dropped."""

from inferbus.engine.ports import Observer
from inferbus.engine.request import Failure, Plan
from inferbus.step.formats.format import Inference
from inferbus.step.formats.native import Native
from inferbus.telemetry import metrics
from inferbus_schemas.result import ErrorCode


class WasteMeter(Observer):
    def __init__(self, native: Native) -> None:
        self._native = native
        self._wasted = metrics.WASTED.labels(native.model, native.stage)

    def planned(self, plan: Plan) -> None:
        for request in plan.ended:
            is_late = type(request.answer) is Failure and request.answer.code is ErrorCode.DEADLINE_EXCEEDED
            if is_late and not request.skipped_as:
                assert isinstance(request, Inference)
                self._wasted.inc(max(0, sum(timing.model_ms for timing in self._native.timings(request))) / 1000)
