"""Where a side that never finished was."""

from fleet_cli.render.text import dim, joined
from fleet_coordinator.analysis.diagnosis.stuck import Stuck
from fleet_coordinator.wording.names import listed

_MOST_FRAMES = 6
_WORTH_A_LINE = 0.1


def stuck_lines(stuck: Stuck, whole: bool = False) -> list[str]:
    """Each stack begins with its innermost function."""
    lines = [dim("in the last second before its timeout:")]
    for stack, share in stuck.stacks if whole else stuck.stacks[:1]:
        frames = [*map(str, reversed(stack))]
        shown = frames if whole or len(frames) <= _MOST_FRAMES + 2 else [*frames[:_MOST_FRAMES], "…", frames[-1]]
        lines.append(joined(f"{share:4.0%}  ", dim("python  "), shown[0]))
        lines += [dim(f"{'':14}from {frame}") for frame in shown[1:]]
    native = [found for found in stuck.hotspots if found.level == "native" and (whole or found.share >= _WORTH_A_LINE)]
    lines += [joined(f"{found.share:4.0%}  ", dim("native  "), found.name) for found in native]
    return lines + [f"processes  {listed(stuck.processes)}"] * (whole or not stuck.stacks)
