"""What Prometheus can read. Labels come from the settings and routes, never from a caller."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from gateway.models.ledger import Ledger

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)

# What a model is asked for when the metrics are read. A name that ends in _total is a counter.
MODEL_FIGURES = {
    "model_loaded": "Whether the model's weights are in memory.",
    "model_memory_bytes": "The model's weights, and its KV pool when full.",
    "gpu_memory_bytes": "GPU memory that torch holds on the model's device.",
    "batch_size": "Sequences that are running.",
    "waiting_sequences": "Sequences that wait for a place.",
    "kv_blocks": "Blocks in the KV pool.",
    "kv_blocks_used": "Blocks that running sequences hold.",
    "side_pool_slots": "Blocks of sliding layers, or states of recurrent ones.",
    "side_pool_slots_used": "Those that running sequences hold.",
    "steps_total": "Steps of the engine.",
    "preemptions_total": "Times that a sequence gave up its blocks.",
    "drafted_tokens_total": "Draft tokens that were tried.",
    "drafter_tokens_total": "Of those, the ones that came from the model in `draft`.",
    "accepted_drafts_total": "Draft tokens that were kept.",
    "encoded_images_total": "Images that went through the vision tower.",
    "masked_tokens_total": "Tokens that were drawn under a grammar.",
    "overruled_tokens_total": "Those for which the grammar forbade the model's first choice.",
}
ModelFigures = Mapping[str, Mapping[str, float]]  # by model, then by the names above


class Metrics:
    def __init__(self, read_figures: Callable[[], ModelFigures], ledger: Ledger) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_Reading(lambda: _model_metrics(read_figures())))
        self.registry.register(_Reading(lambda: _memory_metrics(ledger)))
        self.requests = self._counter("requests", "HTTP requests.", "route model status key")
        self.failures = self._counter(
            "generation_failures", "Requests that failed after they were accepted.", "model"
        )
        self.tokens = self._counter(
            "tokens", "Tokens: prompt, completion, or cached (prefix hits).", "model key kind"
        )
        self.duration = self._histogram("request_seconds", "Time of a whole request.", "route")
        self.queue_time = self._histogram("queue_seconds", "Wait for a first step.", "model")
        self.first_token = self._histogram("first_token_seconds", "Time to a first token.", "model")
        self.token_gap = self._histogram("token_gap_seconds", "Time between tokens.", "model")
        self._load_time = self._histogram("load_seconds", "Time of a load.", "kind name")
        self._load_failures = self._counter("load_failures", "Loads that failed.", "kind name")

    def watch_log(self, num_dropped: Callable[[], int]) -> None:
        name, text = "inhouse_dropped_log_lines_total", "Lines that the log's reader left waiting."
        self.registry.register(_Reading(lambda: [CounterMetricFamily(name, text, num_dropped())]))

    def expect_load(self, kind: str, name: str) -> None:
        """Prometheus sees no increase in a counter that it first meets at 1."""
        self._load_failures.labels(kind, name)

    @contextmanager
    def loading(self, kind: str, name: str) -> Iterator[None]:
        """Wrap the load of a model or an encoding."""
        started, failures = time.monotonic(), self._load_failures.labels(kind, name)
        with failures.count_exceptions():
            yield
        self._load_time.labels(kind, name).observe(time.monotonic() - started)

    def _counter(self, name: str, text: str, labels: str) -> Counter:
        return Counter(f"inhouse_{name}", text, labels.split(), registry=self.registry)

    def _histogram(self, name: str, text: str, labels: str) -> Histogram:
        return Histogram(
            f"inhouse_{name}", text, labels.split(), registry=self.registry, buckets=SECONDS
        )


class _Reading(Collector):
    """Figures that are kept elsewhere, and read when Prometheus asks."""

    def __init__(self, read: Callable[[], Iterable[Metric]]) -> None:
        self._read = read

    def collect(self) -> Iterable[Metric]:
        return self._read()


def _model_metrics(by_model: ModelFigures) -> Iterator[Metric]:
    for name, text in MODEL_FIGURES.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"inhouse_{name}", text, labels=["model"])
        for model, figures in by_model.items():
            if name in figures:
                family.add_metric([model], figures[name])
        yield family


def _memory_metrics(ledger: Ledger) -> Iterator[Metric]:
    text = "What the loaded models may take: weights, pools when full, and scratch."
    family = GaugeMetricFamily("inhouse_memory_bytes", text, labels=["device", "use"])
    for memory in list(ledger.free):
        for use, num_bytes in ledger.in_use(memory).items():
            family.add_metric([memory, use], num_bytes)
    yield family
