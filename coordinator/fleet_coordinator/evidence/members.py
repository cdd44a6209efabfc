"""Names the members of groups, and gathers the files of all members under their group's cells."""

from collections.abc import Sequence
from copy import deepcopy

from fleet_coordinator.evidence.plans import PlanEvidence
from fleet_proto.schema.agent_pb2 import CollectedFiles, KernelTrace
from fleet_proto.schema.records_pb2 import Membership


def member_host(group: str, member: str) -> str:
    """Returns the name under which a run stores a member, which may also be a host or in another group."""
    return f"{group}/{member}"


def member_title(membership: Membership) -> str:
    return f"{membership.member} (node {membership.rank})"


def by_leader(plans: Sequence[PlanEvidence]) -> list[list[PlanEvidence]]:
    """Returns the plans that run together, each list in the order of the ranks."""
    teams: dict[int, list[PlanEvidence]] = {}
    for plan in sorted(plans, key=lambda plan: (plan.plan.membership.leader, plan.plan.membership.rank)):
        teams.setdefault(plan.plan.membership.leader, []).append(plan)
    return list(teams.values())


def gather_files(team: Sequence[PlanEvidence]) -> None:
    """Gives the first member's cells every rank's kernel trace, and each member's collected files in a folder."""
    for twins in zip(*(plan.cells.values() for plan in team), strict=False):
        first = twins[0]
        kernels, collected = deepcopy(first.kernels) or KernelTrace(), CollectedFiles(cell=first.cell.id)
        for plan, twin in zip(team, twins, strict=True):
            membership = plan.plan.membership
            for file in deepcopy(twin.kernels).files if twin.kernels and twin is not first else ():
                if any(file.path == other.path for other in kernels.files):
                    file.path = f"node-{membership.rank}-{file.path}"
                kernels.files.append(file)
            if twin.collected:
                for file in deepcopy(twin.collected).files:
                    file.path = f"node-{membership.rank}/{file.path}"
                    collected.files.append(file)
                collected.problems.extend(f"{problem} on {membership.member}" for problem in twin.collected.problems)
        if kernels.files:
            first.kernels = kernels
        if collected.files:
            del collected.problems[:]  # Often only one rank writes the files.
        if collected.files or collected.problems:
            first.collected = collected
