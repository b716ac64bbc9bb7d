"""Prometheus metrics, made from the processes' answers when they are scraped.

Every label's values come from the app's code or from a fixed list, never from a message or an error.
"""

from collections.abc import Iterable, Sequence

from redrive.control.overview import add_up_guards, worst_lags, worst_outboxes
from redrive.control.protocol import Answer, Family
from redrive.engine.status import ConsumerState
from redrive.extras import needs_extra

with needs_extra("metrics"):
    from prometheus_client import REGISTRY, Metric, generate_latest

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Those whose names end in _total are counters, and the rest gauges.
CATALOGUE = {
    "redrive_worker_up": "1 if the worker answered this scrape.",
    "redrive_live": "1 unless the worker needs restarting.",
    "redrive_ready": "1 while the worker is ready.",
    "redrive_problems": "Problems that the worker reports, such as a destination that refuses messages.",
    "redrive_broker_up": "1 while the worker has started and its broker reports no trouble.",
    "redrive_tries_total": "Calls of the handler.",
    "redrive_messages_total": "Messages that were finished with, by outcome.",
    "redrive_retries_total": "Retries that were scheduled, by kind.",
    "redrive_in_flight": "Handlers that are running.",
    "redrive_fetched_messages": "Messages in memory that are not settled.",
    "redrive_fetched_bytes": "The size of the messages in memory.",
    "redrive_held_messages": "Messages that have failed and are not settled.",
    "redrive_blocked_keys": "Keys whose first message is held.",
    "redrive_oldest_held_seconds": "How long the oldest held message has been held.",
    "redrive_parked_keys": "Keys that wait behind a dead letter.",
    "redrive_parked_messages": "Messages that wait behind a dead letter.",
    "redrive_oldest_parked_seconds": "How long the oldest parked key has waited behind its dead letter.",
    "redrive_returning_messages": "Parked messages that will come back with no operator.",
    "redrive_pause_seconds": "How long the present pause has lasted, by cause; 0 if there is none.",
    "redrive_paused_seconds_total": "Time spent paused, by cause.",
    "redrive_brake_on": "1 while the consumer's brake is on.",
    "redrive_concurrency_limit": "How many tries may run at once. It falls while a dependency is overloaded.",
    "redrive_guards_down": "Guards, each tenant's counted apart, whose dependency is down and holds messages up.",
    "redrive_lag_messages": "Messages that the whole group has yet to settle, retries included.",
    "redrive_oldest_message_age_seconds": "The age of the group's oldest unsettled message.",
    "redrive_retention_used_ratio": "How much of its topic's retention the most endangered unsettled message has used.",
    "redrive_guard_calls_total": "Tries through the guard, by outcome.",
    "redrive_guard_retries_total": "Retries that the guard made.",
    "redrive_guard_fallbacks_total": "Calls that a fallback answered.",
    "redrive_guard_running": "Calls in the guard's bulkhead.",
    "redrive_guard_queued": "Calls that wait for the guard's bulkhead.",
    "redrive_breaker_open": "1 while the guard's breaker is open, half open or forced open.",
    "redrive_outbox_depth": "Events that are not sent.",
    "redrive_outbox_oldest_age_seconds": "The age of the oldest unsent event.",
    "redrive_outbox_deferred": "Events that the broker refused, and that will be tried again.",
    "redrive_outbox_set_aside": "Events that wait for an operator.",
}


def registry_families() -> list[Family]:
    """Returns the app's own metrics and the process's. Values go as text, since JSON has no infinity."""
    return [
        Family(metric.name, metric.documentation, metric.type, [(*s[:2], str(s.value)) for s in metric.samples])
        for metric in REGISTRY.collect()
    ]


def render(answers: Sequence[Answer], workers: int) -> bytes:
    """Returns the processes' answers in Prometheus's text format."""
    collector = _Collector(answers[0].app)
    for number in range(workers):
        collector.add("worker_up", any(answer.worker == number for answer in answers), worker=str(number))
    for answer in answers:
        _add_process(collector, answer, str(answer.worker))
    for name, lag in worst_lags(answers).items():
        collector.add("lag_messages", lag.count, consumer=name)
        collector.add("oldest_message_age_seconds", lag.oldest_age, consumer=name)
        collector.add("retention_used_ratio", lag.retention_used, consumer=name)
    for box in (box for box in worst_outboxes(answers) if box.reachable):
        collector.add("outbox_depth", box.depth, outbox=box.name)
        collector.add("outbox_oldest_age_seconds", box.oldest_age, outbox=box.name)
        collector.add("outbox_deferred", box.deferred, outbox=box.name)
        collector.add("outbox_set_aside", box.set_aside, outbox=box.name)
    return generate_latest(collector)


class _Collector:
    def __init__(self, app: str) -> None:
        self._app = app
        self._metrics: dict[str, Metric] = {}

    def add(self, short_name: str, value: float | None, **labels: str) -> None:
        name = f"redrive_{short_name}"
        if value is not None:
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = self._metric(name.removesuffix("_total"), CATALOGUE[name], kind)
            metric.add_sample(name, {"app": self._app, **labels}, float(value))

    def add_family(self, family: Family, worker: str) -> None:
        metric = self._metric(family.name, family.help, family.type)
        for name, labels, value in family.samples:
            own = {"exported_worker": labels["worker"]} if "worker" in labels else {}
            metric.add_sample(name, {**labels, **own, "worker": worker}, float(value))

    def collect(self) -> Iterable[Metric]:
        return self._metrics.values()

    def _metric(self, name: str, help: str, kind: str) -> Metric:
        if name not in self._metrics:
            self._metrics[name] = Metric(name, help, kind)
        return self._metrics[name]


def _add_process(collector: _Collector, answer: Answer, worker: str) -> None:
    collector.add("live", not answer.not_live, worker=worker)
    collector.add("ready", not answer.not_ready, worker=worker)
    collector.add("problems", len(answer.problems), worker=worker)
    collector.add("broker_up", answer.broker_reachable, worker=worker)
    for consumer in answer.consumers:
        _add_consumer(collector, consumer, {"consumer": consumer.name, "worker": worker})
    for guard in add_up_guards(answer.guards):
        labels, counts = {"guard": guard.name, "worker": worker}, dict(guard.counts)
        collector.add("guard_retries_total", counts.pop("retry", 0), **labels)
        collector.add("guard_fallbacks_total", counts.pop("fallback", 0), **labels)
        for outcome, count in counts.items():
            collector.add("guard_calls_total", count, outcome=outcome, **labels)
        collector.add("guard_running", guard.running, **labels)
        collector.add("guard_queued", guard.queued, **labels)
        collector.add("breaker_open", None if guard.breaker is None else "open" in guard.breaker, **labels)
    for family in answer.families:
        collector.add_family(family, worker)


def _add_consumer(collector: _Collector, consumer: ConsumerState, labels: dict[str, str]) -> None:
    collector.add("tries_total", consumer.tries, **labels)
    for outcome, count in consumer.settled.items():
        collector.add("messages_total", count, outcome=outcome, **labels)
    for kind, count in consumer.retries.items():
        collector.add("retries_total", count, kind=kind, **labels)
    collector.add("in_flight", consumer.in_flight, **labels)
    collector.add("concurrency_limit", consumer.concurrency, **labels)
    collector.add("brake_on", consumer.braking, **labels)
    collector.add("guards_down", consumer.guards_down, **labels)
    collector.add("fetched_messages", consumer.fetched, **labels)
    collector.add("fetched_bytes", consumer.fetched_bytes, **labels)
    collector.add("held_messages", consumer.held_count, **labels)
    collector.add("blocked_keys", consumer.blocked_keys, **labels)
    collector.add("oldest_held_seconds", consumer.held[0].held_for if consumer.held else 0, **labels)
    collector.add("parked_keys", consumer.parked.keys, **labels)
    collector.add("parked_messages", consumer.parked.messages, **labels)
    collector.add("oldest_parked_seconds", consumer.parked.oldest_age, **labels)
    collector.add("returning_messages", consumer.parked.returning, **labels)
    for cause, pause in (("outage", consumer.outage), ("operator", consumer.paused)):
        collector.add("pause_seconds", pause.lasted if pause else 0, cause=cause, **labels)
        collector.add("paused_seconds_total", consumer.time_paused[cause], cause=cause, **labels)
