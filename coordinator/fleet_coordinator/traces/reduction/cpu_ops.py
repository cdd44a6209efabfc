"""Turns the ops of a CPU-only trace into pseudo-kernels, so that the code for GPU traces can analyse it."""

from dataclasses import replace

import numpy as np

from fleet_coordinator.traces.events import Events, Numbered, Spans
from fleet_coordinator.traces.reduction.launches import Columns, Launches


def ops_as_kernels(events: Events) -> tuple[Events, Launches]:
    """Makes a kernel of each op's self time. The kernels under one outermost op are laid end to end from its start."""
    ops, names = Columns(events.ops), [name for name, *_ in events.signatures]
    order = np.lexsort((-ops.length, ops.start, ops.lane))
    lanes, starts, ends = (column[order].tolist() for column in (ops.lane, ops.start, ops.end))
    self_time, outermost = np.maximum(0, ops.length[order]), np.arange(len(order))
    stack: list[int] = []
    for index, (lane, start, end) in enumerate(zip(lanes, starts, ends, strict=True)):
        # With times rounded to microseconds an op can seem to outlast its caller, so compare its midpoint.
        while stack and (lanes[stack[-1]] != lane or ends[stack[-1]] <= (start + end) / 2):
            stack.pop()
        if stack:
            self_time[stack[-1]] -= min(end - start, self_time[stack[-1]])
            outermost[index] = stack[0]
        stack.append(index)
    before = np.cumsum(self_time) - self_time
    moments = ops.start[order][outermost] + before - before[outermost]
    result = replace(events, kernels=Spans(), copies=Spans(), devices=Numbered(), gpus={})
    cpu = result.devices["CPU"]
    for moment, length, label in zip(moments.tolist(), self_time.tolist(), ops.label[order].tolist(), strict=True):
        result.kernels.add(moment, length, cpu, result.names[names[label]])
    return result, Launches(np.full(len(order), -1), order, order[outermost], np.full(len(events.calls), -1))
