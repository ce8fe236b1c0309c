"""What Prometheus is told. No label takes its text from a request, so their number is fixed."""

from collections import deque

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from ...core.tasks import UNFAMILIAR

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_RECENT_IMAGES = 1000


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._requests = Counter("maf_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram(
            "maf_request_seconds",
            "From a request's headers to its answer.",
            ["route"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._labels = Counter("maf_predictions", "Images, by their label.", ["label"], registry=registry)
        self.batch_size = Histogram(
            "maf_batch_size", "Images that ran together.", buckets=[2**n for n in range(11)], registry=registry
        )
        self.queued = Gauge("maf_queued_images", "Images that wait or run.", registry=registry)
        self._recent: deque[bool] = deque(maxlen=_RECENT_IMAGES)
        share = Gauge("maf_unfamiliar_share", f"Of the last {_RECENT_IMAGES:,} images.", registry=registry)
        share.set_function(lambda: sum(self._recent) / max(len(self._recent), 1))

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_labels(self, labels: list[str]) -> None:
        for label in labels:
            self._labels.labels(label).inc()
            self._recent.append(label == UNFAMILIAR)

    def text(self) -> bytes:
        return generate_latest(self._registry)
