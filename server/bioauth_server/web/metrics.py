"""A server's Prometheus metrics. No label holds anything that a client chose."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._requests = self.counter("http_requests", "Requests answered.", "route", "status")
        self._refusals = self.counter("refusals", "Requests refused, by cause.", "code")
        self._seconds = Histogram(
            "bioauth_http_request_seconds", "Time to answer.", ["route"], registry=self.registry
        )

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"bioauth_{name}", meaning, labels, registry=self.registry)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        """`read` is called at each scrape."""
        Gauge(f"bioauth_{name}", meaning, registry=self.registry).set_function(read)

    def observe(self, route: str, status: int, seconds: float, code: str | None) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)
        if code:
            self._refusals.labels(code).inc()

    def refusals(self) -> dict[str, int]:
        """By code, since the server started."""
        samples = [sample for family in self._refusals.collect() for sample in family.samples]
        return {s.labels["code"]: int(s.value) for s in samples if s.name.endswith("_total")}
