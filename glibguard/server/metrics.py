"""Prometheus metrics. Each app has its own registry, and no label comes from a client."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from glibguard.verdict import Verdict

_RISKS = [tenth / 10 for tenth in range(1, 11)]
_SAMPLES = (0, 1, 3, 5, 10, 20, 64)
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)


class Metrics:
    """Counts of requests and of their verdicts."""

    def __init__(self) -> None:
        self.registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        self.queued = Gauge("glibguard_queued", "Requests that are waiting or running.", registry=own)
        self.shadowed = Counter("glibguard_shadow_withheld", "Drafts served only because of shadow mode.", registry=own)
        self.unrecorded = Counter("glibguard_unrecorded_turns", "Turns that the record did not take.", registry=own)
        self._fallbacks = Counter("glibguard_fallbacks", "Verdicts that came from the fallback.", registry=own)
        self._requests = Counter("glibguard_requests", "Requests, by outcome.", ["route", "status"], registry=own)
        self._verdicts = Counter("glibguard_verdicts", "Verdicts.", ["route", "action", "cause"], registry=own)
        self._risk = Histogram("glibguard_risk", "The risk of each checked turn.", buckets=_RISKS, registry=own)
        self._samples = Histogram("glibguard_samples", "Samples for each verdict.", buckets=_SAMPLES, registry=own)
        self._seconds = Histogram(
            "glibguard_request_seconds", "Time to a verdict.", ["route"], buckets=_SECONDS, registry=own
        )

    def record(self, route: str, status: int, seconds: float, verdict: Verdict | None) -> None:
        """Count a finished request."""
        self._requests.labels(route, status).inc()
        if verdict is not None:
            self._seconds.labels(route).observe(seconds)
            self._verdicts.labels(route, verdict.action.value, verdict.cause.value).inc()
            self._samples.observe(verdict.usage.samples)
            self._fallbacks.inc(verdict.earlier is not None)
            if verdict.risk is not None:
                self._risk.observe(verdict.risk)
