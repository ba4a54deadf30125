"""Calls the model, and knows whether it is up."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from inferbus.engine.decide.retry import Health
from inferbus.engine.request import Batch
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply
from inferbus.runtime.waits import WakeUp, Watchdog
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

IDLE_PROBE_INTERVAL = 5.0
MAX_PROBE_INTERVAL = 1.0
MAX_TRIAL_INTERVAL = 5.0
MAX_WITNESS_BYTES = 8 * 2**20

_OUTAGE_LIKE = (Cause.UNAVAILABLE, Cause.DENIED, Cause.LOST)


class Model:
    def __init__(self, protocol: ModelProtocol, on_resume: Callable[[], None]) -> None:
        self._protocol = protocol
        self._timeout = protocol.settings.timeout
        self._watchdog = Watchdog(self._timeout)
        self._on_resume = on_resume
        self.paused = True
        # Why the model cannot be used. It outlasts `paused`, which lifts to let calls try.
        self.problem: str | None = "the model has not been asked yet"
        self._refusals = 0
        self._not_before = 0.0
        self._wake_up = WakeUp()
        self._asking = asyncio.Lock()
        self._readiness, self._asked_at = Readiness(None), 0.0
        self._witness: Query | None = None
        self._witness_served, self._witness_sent_at = False, 0.0
        self._active_at = self._recovered_at = 0.0

    async def call(self, batch: Batch) -> list[Reply]:
        """One reply for each request. Raises Fault or Unsplittable."""
        protocol, queries = self._protocol, [request.query for request in batch]
        if len(queries) == 1:
            replies = [await self._send(queries[0])]
        else:
            replies = protocol.split(await self._send(protocol.merge(queries)), queries)
        self._keep_witness(queries[0])
        if self.problem and not self.paused:
            self._recovered()
        return replies

    async def diagnose(self, fault: Fault, started: float) -> Health:
        """A status code cannot tell a bad request from an outage, so the server is asked how it is."""
        if fault.cause is Cause.OVERLOADED and fault.http_status == 429:
            return Health.UP  # a probe would add to the load, and nothing is in doubt
        failed_at = monotonic()
        ready, detail = await self._ask_readiness(failed_at)
        if ready is False:
            self._pause(detail)
            return Health.DOWN
        if not await self._serves_others(fault, ready, failed_at):
            self._pause_for_trials(fault)
            return Health.REFUSING
        if self.problem and not self.paused:
            self._recovered()
        # A refusal from before the recovery may have been the outage's last.
        during_outage = self.problem or started < self._recovered_at
        return Health.REFUSING if during_outage and fault.cause is not Cause.LOST else Health.UP

    async def watch(self) -> None:
        """Lifts a pause when the model is back, and notices an outage while there is nothing to call."""
        while True:
            if self.paused:
                await self._wait_until_ready()
            await self._wake_up.sleep(IDLE_PROBE_INTERVAL)
            if not self.paused and monotonic() - self._active_at >= IDLE_PROBE_INTERVAL:
                ready, detail = await self._ask_readiness(monotonic())
                if ready is False:
                    self._pause(detail)

    async def _wait_until_ready(self) -> None:
        await asyncio.sleep(self._not_before - monotonic())
        interval = 0.05
        while (readiness := await self._ask_readiness(monotonic())).ready is False:
            self._pause(readiness.detail)
            await asyncio.sleep(interval)
            interval = min(interval * 2, MAX_PROBE_INTERVAL)
        self.paused = False
        if not self._refusals:
            self._recovered()
        self._on_resume()

    async def _send(self, query: Query) -> Reply:
        self._active_at = monotonic()
        try:
            with self._watchdog:
                return await self._protocol.call(query)
        except TimeoutError:
            message = f"the model did not answer within {self._timeout:g}s; raise `timeout` if it needs longer"
            raise Fault(Cause.FAILED, message, code=ErrorCode.TIMEOUT) from None
        except Fault as fault:
            fault.message = self._protocol.credentials.scrub(fault.message)
            raise
        except (Exception, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            log.exception("a call failed in an unforeseen way")
            raise Fault(Cause.FAILED, "the call failed inside inferbus; the log says why") from None

    async def _ask_readiness(self, since: float) -> Readiness:
        """Failures that come together share one probe, which starts after all of them."""
        async with self._asking:
            if self._asked_at <= since:
                asked_at = monotonic()
                try:
                    async with asyncio.timeout(self._protocol.probe_timeout):
                        ready, detail = await self._protocol.readiness()
                except (Fault, TimeoutError) as error:
                    ready, detail = False, getattr(error, "message", "") or "the readiness probe timed out"
                except Exception as error:
                    ready, detail = False, f"the readiness probe raised {error!r}"
                self._readiness = Readiness(ready, self._protocol.credentials.scrub(detail))
                self._asked_at = asked_at
            return self._readiness

    async def _serves_others(self, fault: Fault, ready: bool | None, since: float) -> bool:
        if fault.cause in _OUTAGE_LIKE and self._witness:
            # Another version or model than the configured one may have been unloaded since, which is no outage.
            decisive = fault.cause is not Cause.UNAVAILABLE or self._is_usual(self._witness)
            if (served := await self._serves(self._witness, since)) or decisive:
                return served
        if fault.cause is Cause.UNAVAILABLE:
            return bool(ready)
        return fault.cause not in (Cause.DENIED, Cause.UNREACHABLE)

    def _keep_witness(self, query: Query) -> None:
        if query.target.method == "feedback" or len(query.body) > MAX_WITNESS_BYTES:  # feedback would count twice
            return
        if self._is_usual(query) or not (self._witness and self._is_usual(self._witness)):
            self._witness = query

    def _is_usual(self, query: Query) -> bool:
        usual = self._protocol.target
        return query.target is usual or (query.target.model, query.target.version) == (usual.model, usual.version)

    async def _serves(self, witness: Query, since: float) -> bool:
        """Repeats a prediction that worked. If it works again, the failure was the other request's own."""
        async with self._asking:
            if self._witness_sent_at <= since:
                sent_at = monotonic()
                try:
                    await self._send(witness)
                except Fault as fault:
                    self._witness_served = fault.cause is Cause.REJECTED
                else:
                    self._witness_served = True
                self._witness_sent_at = sent_at
            return self._witness_served

    def _pause_for_trials(self, fault: Fault) -> None:
        """No probe will show the end of this outage, so calls try again, ever less often."""
        if not self.paused:
            self._refusals += 1
            backoff = min(0.05 * 2 ** min(self._refusals, 10), MAX_TRIAL_INTERVAL)
            asked = min(fault.retry_after or 0, self._protocol.settings.retry.max_retry_after)
            self._not_before = monotonic() + max(backoff, asked)
        self._pause(f"HTTP {fault.http_status}: {fault.message}" if fault.http_status else fault.message)

    def _pause(self, problem: str) -> None:
        if problem != self.problem:
            log.warning("the model is not serving, so requests wait in Kafka: %s", problem)
        self.problem = problem
        self.paused = True
        self._wake_up.set()

    def _recovered(self) -> None:
        log.info("the model is ready")
        self.problem = None
        self._recovered_at = monotonic()
        self._refusals = 0
