"""Prints where a trial was when it timed out."""

from fleet_cli.render.text import dim, joined
from fleet_coordinator.analysis.diagnosis.stuck import Stuck
from fleet_coordinator.wording.names import listed

_MOST_FRAMES = 6
# A native symbol is shown only with this share of the samples, unless everything is asked for.
_LEAST_SHARE = 0.1


def stuck_lines(stuck: Stuck, whole: bool = False) -> list[str]:
    """Show the most frequent stack, or with `whole` every stack, each from its innermost function outwards."""
    lines: list[str] = [dim("in the last second before its timeout:")]
    for stack, share in stuck.stacks if whole else stuck.stacks[:1]:
        frames = [*map(str, reversed(stack))]
        shown = frames if whole or len(frames) <= _MOST_FRAMES + 2 else [*frames[:_MOST_FRAMES], "…", frames[-1]]
        lines.append(joined(f"{share:4.0%}  ", dim("python  "), shown[0]))
        lines += [dim(f"{'':14}from {frame}") for frame in shown[1:]]
    native = [found for found in stuck.hotspots if found.level == "native" and (whole or found.share >= _LEAST_SHARE)]
    lines += [joined(f"{found.share:4.0%}  ", dim("native  "), found.name) for found in native]
    return [*lines, f"processes  {listed(stuck.processes)}"] if whole or not stuck.stacks else lines
