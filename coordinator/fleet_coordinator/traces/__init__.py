"""Reads profilers' trace files (`formats`) into raw `events`, and reduces those (`reduction`) to a small `trace`."""
