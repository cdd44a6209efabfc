"""Hotspots in imports: modules that only the slow side imports or tries to, and modules that got slower to import."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from fleet_coordinator.analysis.facts.side import Side, gap_seconds
from fleet_coordinator.analysis.hotspots.frames import Function, functions_of
from fleet_coordinator.analysis.hotspots.hotspot import Cost, Hotspot, totals
from fleet_proto.schema.evidence_pb2 import Import

# Each side's imports are timed once, so a module that both import must differ by this share of the gap, and this ratio.
_LEAST_SHARE_IF_SHARED, _LEAST_RATIO = 0.1, 1.5


@dataclass(eq=False)
class Node:
    """An import, in the tree of those that it brought about. Its seconds are scaled to the timed figure."""

    record: Import
    site: Function
    seconds: float
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)

    @property
    def own_seconds(self) -> float:
        return max(0, self.seconds - sum(child.seconds for child in self.children))

    @property
    def subtree(self) -> list["Node"]:
        return [self, *(node for child in self.children for node in child.subtree)]

    @property
    def path(self) -> list["Node"]:
        return [*(self.parent.path if self.parent else []), self]


@dataclass(frozen=True)
class ImportCost:
    kind: Literal["new", "failing", "slower"]
    hotspot: Hotspot
    # The slow side's costliest import of this hotspot.
    node: Node


def tree_of(side: Side) -> list[Node]:
    """Returns all of the side's imports, each after its parent. A program has none outside its start-up."""
    activity, functions = side.profile.activity, functions_of(side.profile)
    if not activity.seconds or (side.other_seconds and not side.is_startup):
        return []
    total = sum(record.seconds for record in activity.imports if not record.parent)
    scale = min(1, side.seconds / (total or 1)) if side.is_startup else side.seconds / activity.seconds
    nodes: list[Node] = []
    for record in activity.imports:
        parent = nodes[record.parent - 1] if record.parent else None
        nodes.append(Node(record, functions[record.site.function], scale * record.seconds, parent))
        if parent:
            parent.children.append(nodes[-1])
    return nodes


def _top(module: str) -> str:
    return module.partition(".")[0]


class ImportTrees:
    def __init__(self, fast: Side, slow: Side, usable: bool) -> None:
        self.taken = usable and bool(fast.profile.activity.seconds and slow.profile.activity.seconds)
        self.fast, self.slow = (tree_of(side) if self.taken else [] for side in (fast, slow))
        self._gap = gap_seconds(fast, slow)
        self._before = totals(((node.record.module, node.record.failed), node.own_seconds) for node in self.fast)

    def _is_new(self, node: Node) -> bool:
        return (node.record.module, node.record.failed) not in self._before

    @cached_property
    def costs(self) -> list[ImportCost]:
        """All imports that got dearer, the largest first."""
        return sorted([*self._new(), *self._shared()], key=lambda cost: -cost.hotspot.share)

    def _new(self) -> list[ImportCost]:
        """Sums the new modules under the outermost new one. One importer's imports from one package count as one."""
        groups: dict[tuple[str, str, bool], list[Node]] = {}
        for node in self.slow:
            if self._is_new(node) and not any(map(self._is_new, node.path[:-1])):
                record = node.record
                is_inside = _top(record.module) == _top(record.importer)
                name = record.module if is_inside or record.failed else _top(record.module)
                groups.setdefault((name, record.importer, record.failed), []).append(node)
        # Modules that only the fast side imports were probably renamed or replaced, so their time is subtracted.
        still_imported = {(node.record.module, node.record.failed) for node in self.slow}
        gone = sum(seconds for key, seconds in self._before.items() if key not in still_imported)
        new = sum(node.own_seconds for node in self.slow if self._is_new(node))
        costs = []
        for (name, importer, failed), roots in groups.items():
            nodes = [node for root in roots for node in root.subtree if self._is_new(node)]
            seconds, root = sum(node.own_seconds for node in nodes), max(roots, key=lambda node: node.seconds)
            heaviest = max(nodes, key=lambda node: node.own_seconds)
            name = root.record.module if len(roots) == 1 else name
            hotspot = Hotspot(
                "import",
                name,
                seconds * max(0, 1 - gone / (new or 1)) / self._gap,
                Cost(),
                Cost(seconds, sum(each.record.count for each in roots)),
                root.record.package,
                through=heaviest.record.module if heaviest.own_seconds > seconds / 2 and heaviest not in roots else "",
                line=root.record.site.line,
                caller=importer,
            )
            costs.append(ImportCost("failing" if failed else "new", hotspot, root))
        return costs

    def _shared(self) -> list[ImportCost]:
        groups: dict[tuple[str, bool], list[Node]] = {}
        for node in (node for node in self.slow if not self._is_new(node)):
            groups.setdefault((node.record.module, node.record.failed), []).append(node)
        costs = []
        for (name, failed), nodes in groups.items():
            before, after = self._before[name, failed], sum(node.own_seconds for node in nodes)
            if after - before > _LEAST_SHARE_IF_SHARED * self._gap and after > _LEAST_RATIO * before:
                node, count = max(nodes, key=lambda node: node.seconds), sum(node.record.count for node in nodes)
                record, share = node.record, (after - before) / self._gap
                hotspot = Hotspot("import", name, share, Cost(before), Cost(after, count), record.package)
                hotspot = replace(hotspot, line=record.site.line, caller=record.importer)
                costs.append(ImportCost("failing" if failed else "slower", hotspot, node))
        return costs
