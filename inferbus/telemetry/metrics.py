"""The one catalogue of metrics. The reference page is made from it."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from inferbus_schemas.result import ErrorCode

REGISTRY = CollectorRegistry()  # not the global one, which belongs to the host program

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
SIZES = tuple(2**power for power in range(11))


class Entry(NamedTuple):
    name: str
    kind: str
    labels: tuple[str, ...]
    meaning: str


CATALOGUE: list[Entry] = []
_GAUGES: list[Gauge] = []


class BulkHistogram(Histogram):
    def observe_all(self, values: Sequence[float]) -> None:
        """Observes each value, at a tenth of the cost of `observe`."""
        ordered, below = sorted(values), 0
        self._sum.inc(sum(ordered))
        for bucket, bound in zip(self._buckets, self._upper_bounds, strict=True):
            if (within := bisect_right(ordered, bound)) > below:
                bucket.inc(within - below)
            below = within


def counter(name: str, meaning: str, *labels: str) -> Counter:
    CATALOGUE.append(Entry(f"inferbus_{name}_total", "counter", labels, meaning))
    return Counter(f"inferbus_{name}", meaning, labels, registry=REGISTRY)


def gauge(name: str, meaning: str, *labels: str) -> Gauge:
    CATALOGUE.append(Entry(f"inferbus_{name}", "gauge", labels, meaning))
    _GAUGES.append(Gauge(f"inferbus_{name}", meaning, labels, registry=REGISTRY))
    return _GAUGES[-1]


def forget_gauges(model: str) -> None:
    """Removes the gauges of a name that has stopped, and of its hooks and shadows, or they would stand still."""
    for each in _GAUGES:
        for sample in [sample for family in each.collect() for sample in family.samples]:
            owner = sample.labels.get("model", "")
            if owner == model or owner.startswith((f"{model}.hook.", f"{model}.shadow.")):
                each.remove(*sample.labels.values())


def histogram(name: str, meaning: str, buckets: Sequence[float], *labels: str) -> BulkHistogram:
    CATALOGUE.append(Entry(f"inferbus_{name}", "histogram", labels, meaning))
    return BulkHistogram(f"inferbus_{name}", meaning, labels, registry=REGISTRY, buckets=buckets)


_STEP = "model", "stage"  # a forwarder's stage is its model's name, and a branch's or a variant's is STAGE/NAME

RESTARTS = counter("restarts", "Times that a model failed and was started again, in a process with several.", "model")
CONFIG_REFUSED = gauge("config_refused", "1 while a service goes on with an older config than its file's.", "model")
RECEIVED = counter("received", "Requests taken from Kafka.", *_STEP)
OUTCOMES = counter("outcomes", "Outcomes that the broker has acknowledged.", *_STEP, "status", "code")
SKIPPED = counter(
    "skipped_events",
    "Events that were no requests: a `tombstone`, `filtered`, or a database's `message`.",
    *_STEP,
    "reason",
)
EMITTED = counter("emitted", "Records that `emit` has written.", *_STEP, "topic")
RETRIES = counter("retries", "Requests that were queued again after a failed call.", *_STEP, "cause")
TOKENS = counter("tokens", "Tokens of all calls to a language model: `prompt` or `completion`.", *_STEP, "kind")
PROBES = counter("probes", "Calls that sent the request in `probe_file`.", *_STEP)
IN_FLIGHT = gauge("in_flight", "Calls to the model that are running.", *_STEP)
CONCURRENCY = gauge("concurrency", "Calls that may run at once. It falls when the server is overloaded.", *_STEP)
PENDING = gauge("pending", "Requests held in memory, from fetch to acknowledged outcome.", *_STEP)
STUCK = gauge("stuck", "Requests that are still held, and have been for longer than `stuck_after`.", *_STEP)
LAG = gauge("lag", "Requests with no outcome yet, in this replica's partitions. NaN if Kafka does not say.", *_STEP)
OLDEST = gauge("oldest_request_seconds", "The age of the oldest of those requests, or NaN.", *_STEP)
RETENTION = gauge("retention_seconds", "The age at which their topic deletes them. NaN if none is known.", *_STEP)
LOST = counter("lost", "Offsets that Kafka deleted before they were read, whose requests have no outcome.", *_STEP)
PAUSED = gauge("paused", "1 while the model is down and requests wait.", *_STEP)
OPERATOR_PAUSED = gauge("paused_by_operator", "1 from `inferbus pause` until `inferbus resume`.", *_STEP)
HELD_BACK = gauge("held_back", "1 while a stage fetches nothing, since the next is over `max_lag` behind.", *_STEP)
RESCORE_LEFT = gauge("rescore_left", "Records left in the partition that this replica is rescoring.", "model")
BUDGET_USED = gauge("budget_used", "The share of a budget that all replicas spent in the last minute.", *_STEP, "unit")
BRANCHES = counter(
    "branch_outcomes",
    "How a branch ended for a request: `ok`, `failed`, `down`, `late` or `unneeded`.",
    *_STEP,
    "status",
)
VARIANTS = counter(
    "variant_outcomes",
    "How a variant ended for a request: `ok`, `failed`, `down`, `late`, or `unneeded` if it was cancelled.",
    *_STEP,
    "status",
)
SHARE = gauge("variant_share", "A canary's or a shadow's share of the requests, from 0 to 1.", *_STEP)
TAKEN_OUT = gauge("variant_taken_out", "1 while a canary is out, since it failed clearly more than `main`.", *_STEP)
QUEUE_OUTCOMES = counter("queue_outcomes", "With `queues`: the outcomes of each.", *_STEP, "queue")
QUEUE_LAG = gauge("queue_lag", "With `queues`: each one's part of `inferbus_lag`.", *_STEP, "queue")
QUEUE_OLDEST = gauge("queue_oldest_seconds", "With `queues`: the age of each one's oldest request.", *_STEP, "queue")
QUEUE_PAUSED = gauge("queue_paused", "With `queues`: 1 from `inferbus pause --queue` until `resume`.", *_STEP, "queue")
ITEMS = counter("items", "Items in the lists that `each` has taken.", *_STEP)
FAILED_ITEMS = counter("failed_items", "Those of them that failed.", *_STEP)
BATCH_SIZE = histogram("batch_size", "Requests in a call.", SIZES, *_STEP)
QUEUE_TIME = histogram("queue_seconds", "From arrival to call, for the first request of each call.", SECONDS, *_STEP)
MODEL_TIME = histogram("model_seconds", "How long a call took.", SECONDS, *_STEP)
WASTED = counter("wasted_model_seconds", "Model time, at all stages, spent on requests that this one dropped.", *_STEP)
CLOCK_SKEW = gauge(
    "clock_skew_seconds", "The furthest that another host's clock was seen ahead, within a minute.", *_STEP
)
RELOADS = counter("reloads", "Configs pushed to replicas.", "fleet")
REPLICAS = gauge("fleet_replicas", "A fleet's replicas that are `in_step`, `updating` or `failed`.", "fleet", "state")
HALTED = gauge("halted_rollouts", "Models whose last rollout failed on its first replica.", "fleet")
MALFORMED = counter("malformed", "Discovery events and commands that were dead-lettered.", "topic")
RESPONSES = counter(
    "gateway_responses", "The gateway's answers. 499 stands for a caller that hung up.", "route", "status"
)
WAITING = gauge("gateway_waiting", "Callers that are waiting for a result.", "model")
JOBS = gauge("batch_jobs", "A batch worker's jobs that are `running`, `waiting` for a turn, or `failing`.", "state")
JOBS_ENDED = counter("batch_jobs_ended", "Jobs that are `completed`, `failed`, `expired` or `cancelled`.", "status")
JOB_LINES = counter("batch_lines", "Lines of a batch worker's jobs: `completed` or `failed`.", "model", "status")
HOOK_ATTEMPTS = counter("hook_attempts", "Calls of a hook.", "model", "hook")
HOOK_OUTCOMES = counter(
    "hook_outcomes", "How a hook ended for an outcome: `ok`, `failed` or `unwritten`.", "model", "hook", "status"
)


class CallMetrics:
    """The series of one model's calls. Labels are looked up once, not for each request."""

    def __init__(self, model: str, stage: str) -> None:
        self.labels = model, stage
        self.probes = PROBES.labels(model, stage)
        self.in_flight = IN_FLIGHT.labels(model, stage)
        self.concurrency = CONCURRENCY.labels(model, stage)
        self.paused = PAUSED.labels(model, stage)
        self.batch_size = BATCH_SIZE.labels(model, stage)
        self.queue_time = QUEUE_TIME.labels(model, stage)
        self.model_time = MODEL_TIME.labels(model, stage)

    def count_retries(self, cause: str, requests: int) -> None:
        RETRIES.labels(*self.labels, cause).inc(requests)


class StepMetrics(CallMetrics):
    """The series of one forwarder or stage."""

    def __init__(self, model: str, stage: str) -> None:
        super().__init__(model, stage)
        self.received = RECEIVED.labels(model, stage)
        self.pending = PENDING.labels(model, stage)
        self.stuck = STUCK.labels(model, stage)
        self.lag = LAG.labels(model, stage)
        self.oldest = OLDEST.labels(model, stage)
        self.retention = RETENTION.labels(model, stage)
        self.lost = LOST.labels(model, stage)
        self.operator_paused = OPERATOR_PAUSED.labels(model, stage)
        self.ok = OUTCOMES.labels(model, stage, "ok", "")
        # A series that first appears at 1 shows no rate, so an alert would miss the first failures.
        for code in ErrorCode:
            OUTCOMES.labels(model, stage, code.status, code)

    def count_failure(self, status: str, code: str) -> None:
        OUTCOMES.labels(*self.labels, status, code).inc()
