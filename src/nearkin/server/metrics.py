"""What `GET /metrics` reports."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """No label holds a user's text, so there are few series, and none names an identity."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter(
            "nearkin_requests", "Replies sent.", ["method", "route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "nearkin_request_seconds",
            "From a request's headers to its reply.",
            ["method", "route"],
            registry=registry,
        )
        self._answers = Counter(
            "nearkin_answers", "Photos, objects and vectors.", ["outcome"], registry=registry
        )
        for outcome in ("named", "unknown", "unreadable"):
            self._answers.labels(outcome)

    def watch(self, name: str, meaning: str, value: Callable[[], float]) -> None:
        Gauge(f"nearkin_{name}", meaning, registry=self.registry).set_function(value)

    def note_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def note_answers(self, answers: Iterable[Mapping[str, Any]]) -> None:
        for answer in answers:
            outcome = "unknown" if answer["label"] is None else "named"
            self._answers.labels("unreadable" if "error" in answer else outcome).inc()
