"""Reduces the millions of raw events of a trace to the per-step figures of `traces.trace`."""
