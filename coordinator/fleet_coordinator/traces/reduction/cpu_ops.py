"""Lets the ops of a trace without a GPU stand in for kernels, so that the same steps, matches and rules serve it."""

from dataclasses import replace

import numpy as np

from fleet_coordinator.traces.events import Events, Numbered, Spans
from fleet_coordinator.traces.reduction.launches import Columns, Launches


def ops_as_kernels(events: Events) -> tuple[Events, Launches]:
    """Each op gives one kernel, as long as its self time. Those under one outermost op lie end to end within it."""
    ops, names = Columns(events.ops), [name for name, *_ in events.sites]
    order = np.lexsort((-ops.length, ops.start, ops.lane))
    lanes, starts, ends = (column[order].tolist() for column in (ops.lane, ops.start, ops.end))
    own, outermost = np.maximum(0, ops.length[order]), np.arange(len(order))
    around: list[int] = []
    for place, (lane, start, end) in enumerate(zip(lanes, starts, ends, strict=True)):
        # Clocks of whole microseconds let an op seem to outlast its caller, so its middle decides.
        while around and (lanes[around[-1]] != lane or ends[around[-1]] <= (start + end) / 2):
            around.pop()
        if around:
            own[around[-1]] -= min(end - start, own[around[-1]])
            outermost[place] = around[0]
        around.append(place)
    before = np.cumsum(own) - own
    moments = ops.start[order][outermost] + before - before[outermost]
    result = replace(events, kernels=Spans(), copies=Spans(), devices=Numbered(), gpus={})
    cpu = result.devices["CPU"]
    for moment, length, site in zip(moments.tolist(), own.tolist(), ops.what[order].tolist(), strict=True):
        result.kernels.add(moment, length, cpu, result.names[names[site]])
    return result, Launches(np.full(len(order), -1), order, order[outermost], np.full(len(events.calls), -1))
