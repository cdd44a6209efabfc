"""Figures as programs print them."""

import asyncio
from statistics import fmean, median

import pytest

from fleet_agent.trials.output.metrics import Metrics
from fleet_agent.trials.output.quantities import read_quantity
from fleet_coordinator.evidence.directions import higher_is_better
from fleet_proto.schema.agent_pb2 import Metric, Recipe, Window


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("12", "", 12),
        (".5", "", 0.5),
        ("12.5.", "", 12.5),
        ("1,234", "", 1234),
        ("1,234,567.8,", "", 1234567.8),
        ("12,34,567", "", 1234567),
        ("1 234 567", "", 1234567),
        ("1'234.5", "", 1234.5),
        ("1_000", "", 1000),
        ("1.234,5", "", 1234.5),
        ("12,5", "", 12.5),
        ("0,125", "", 0.125),
        ("1.5E+03", "", 1500),
        ("2e-3", "ms", 0.002),
        ("250ms", "", 0.25),
        ("250 µs", "ms", 0.25),
        ("1.5 s", "ms", 1500),
        ("2 min", "s", 120),
        ("1m30s", "s", 90),
        ("0m1.5s", "", 1.5),
        ("1h 30min", "", 5400),
        ("1 min 30 s", "", 90),
        ("900 milliseconds", "", 0.9),
        ("2 mins", "", 120),
        ("01:30", "s", 90),
        ("1:00:02.5", "ms", 3602500),
        ("1.2k", "samples/s", 1200),
        ("1.2k samples/s", "samples/s", 1200),
        ("3 MB/s", "GB/s", 0.003),
        ("2 GiB", "MiB", 2048),
        ("1.5 TFLOPS", "GFLOPS", 1500),
        ("40 tokens/s", "tokens/s", 40),
        ("120 samples/min", "samples/s", 2),
        ("2.5s/it", "it/s", 0.4),
        ("4it/s", "s/it", 0.25),
        ("4 ms/step", "ms", 4),
        ("0.00", "", 0),
        ("0 req/s", "req/s", 0),
        ("0.00s/it", "it/s", None),
        *((text, "", None) for text in ("nan", "inf", "?it/s", "-3", "1e999", "1.2.3", "")),
    ],
)
def test_a_quantity_is_read_in_the_wanted_unit(text, unit, value):
    assert read_quantity(text, unit) == pytest.approx(value)


def read(chunks, window=None, **patterns):
    async def go():
        metrics = Metrics(Recipe(metrics=[Metric(name=n, pattern=p) for n, p in patterns.items()], window=window))
        for chunk in chunks:
            metrics.add(chunk)
        metrics.finish()
        return metrics

    metrics = asyncio.run(go())
    return {series.name.removeprefix("metric:"): list(series.samples) for series in metrics.series()}, metrics


def test_colours_carriage_returns_and_split_writes_hide_no_figure():
    output = b"\x1b[1;32mspeed\x1b[0m: \x1b[1m1\x1b[0m\r\x1b[Kspeed: 22\r\n\xff\x00speed: 3 speed: 4\nspeed: 5"
    assert read([bytes([byte]) for byte in output], speed=r"speed: (\d+)")[0] == {"speed": [1, 22, 3, 4, 5]}


def test_a_progress_bar_that_turns_its_rate_over_stays_one_series():
    bar = b"0/9 [?it/s]\r1/9 [2.00it/s]\r2/9 [4.00s/it]\r"
    assert read([bar], rate=r"\[(\S+)\]")[0] == {"rate": [2, 0.25]}


def test_a_window_bounds_every_metric():
    lines = [f"loss {step * 10} speed {step}\n".encode() for step in range(1, 9)]
    found, metrics = read(lines, Window(metric="speed", skip=2, count=3), loss=r"loss (\d+)", speed=r"speed (\d+)")
    assert (found, metrics.shortfall()) == ({"loss": [30, 40, 50], "speed": [3, 4, 5]}, None)


def test_a_pattern_that_backtracks_is_given_up():
    error = read([b"Loadingthepretrainedweightsofthewholemodel!\n"], speed=r"(?:\w+\s?)+: (\d+)")[1].shortfall()
    assert "`speed` takes seconds" in error.message


def test_an_endless_line_is_bounded_and_what_follows_is_read():
    assert read([b"x" * 1_000_000] * 20 + [b"\nspeed 3\n"], speed=r"speed (\d+)")[0] == {"speed": [3]}


def test_a_pattern_that_never_matches_comes_with_the_nearest_lines():
    lines = [b"loading\n", b"Throughput = 12 images/s\n", *(b"epoch %d done\n" % epoch for epoch in range(1000))]
    error = read(lines, speed=r"throughput: ([\d.]+) images")[1].shortfall()
    assert ("`speed`" in error.message, error.last_lines[0]) == (True, "Throughput = 12 images/s")


def test_a_count_of_zero_is_a_sample():
    found, metrics = read([b"errors 0\n"], errors=r"errors (\d+)")
    assert (found, metrics.shortfall()) == ({"errors": [0]}, None)


def test_a_long_jobs_samples_keep_its_median_and_its_mean():
    """Every fourth step is slow, which taking every fourth sample would miss."""
    steps = [(30 if step % 4 == 3 else 2) * (1 if step < 10_000 else 10) for step in range(40_001)]
    (kept,) = read([b"".join(b"took %d\n" % step for step in steps)], took=r"took (\d+)")[0].values()
    assert (len(kept), median(kept), fmean(kept)) == (10_000, median(steps), pytest.approx(fmean(steps), rel=1e-3))


@pytest.mark.parametrize(
    ("name", "pattern", "unit"),
    [
        ("x", r"(\S+)", "samples/s"),
        ("x", r"(\S+)", "TFLOPS"),
        ("x", r"(\S+)", "requests per minute"),
        ("time", r"(\S+)", "GB/s"),
        ("x", r"([0-9.]+) samples/s", ""),
        ("x", r"([\d.]+)\s*tok\/sec", ""),
        ("x", r"loss \S+, (?P<value>\S+) it/s", ""),
        ("x", r"([\d.]+(?:s/it|it/s))", ""),
        ("x", r"Requests/sec:\s+([\d.]+)", ""),
        ("x", r"Requests per second:\s+([\d.]+) \[#/sec\]", ""),
        ("x", r"Output token throughput \(tok/s\):\s+(\S+)", ""),
        ("x", r"latency \d+ ms, throughput (\S+)", ""),
        ("x", r"tps = (\S+)", ""),
        ("x", r"Throughput.*?([0-9.]+)", ""),
        ("x", r"loss.*?([\d.]+) tok/s", "tok/s"),
        ("x", r"Throughput at 10 ms: (\S+)", ""),
        ("x", r"0 errors (\S+) req/s", ""),
        *(("x", r"(\S+)", unit) for unit in ("Mpps", "images/GPU-hour", "ops")),
        *((name, r"(\S+)", "") for name in ("steps_sec", "queries_s", "real_time_throughput")),
        ("x", r"\d+ FPS", ""),
        *((name, r"(\S+)", "") for name in ("throughput", "train_samples_per_second", "tokensPerSec", "tok_s", "qps")),
        *((name, r"(\S+)", "") for name in ("speed", "rate", "hit_rate", "memory bandwidth", "busbw", "accuracy")),
    ],
)
def test_a_rate_in_the_unit_the_pattern_or_the_name_means_higher_is_better(name, pattern, unit):
    assert higher_is_better(name, pattern, unit)


@pytest.mark.parametrize(
    ("name", "pattern", "unit"),
    [
        ("speed", r"(\S+)", "ms"),
        ("speed", r"(\S+)", "s/it"),
        ("speed", r"([\d.]+) ms/token", ""),
        ("speed", r"([\d.]+) ms per token, \S+ tokens per second", ""),
        ("x", r"[\d.]+ it/s, loss ([\d.]+)", ""),
        ("x", r"loss ([\d.]+) [\d.]+ it/s", ""),
        ("x", r"throughput .* latency: (\S+)", ""),
        ("x", r"(\d+) errors/s", ""),
        ("x", r"(\S+)", "page faults/s"),
        ("x", r"(\S+)", "B/op"),
        ("x", r"p99=(\S+) qps=", ""),
        ("x", r"latency at 100 req/s: (\S+)", ""),
        ("x", r"step_time=(\S+) tokens/s=\d+", ""),
        ("x", r"p99 (\S+) at 1000 req/s", ""),
        ("x", r"error rate: (\S+) req/s", ""),
        *((name, r"(\S+)", "") for name in ("slow_ops", "rate_limit_hits", "process_s", "analysis_sec")),
        *((name, r"(\S+)", "") for name in ("error_rate", "cache miss rate", "cost_per_hour", "time_per_step", "p50")),
        *((name, r"(\S+)", "") for name in ("elapsed_s", "generate", "steps", "iterate_ms", "rate_limit_wait", "eps")),
    ],
)
def test_times_counts_and_rates_of_failure_are_better_low(name, pattern, unit):
    assert not higher_is_better(name, pattern, unit)


def test_a_negative_figure_is_refused_and_not_dropped():
    error = read([b"gain 3\ngain -\ngain -2.5\n"], gain=r"gain (\S+)")[1].shortfall()
    assert ("below zero" in error.message, list(error.last_lines)) == (True, ["gain -2.5"])
