"""Makes the record of a bisection: from the command line, or for a cause that `fleet explain --deep` has proved."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from packaging.utils import canonicalize_name

from fleet_coordinator.analysis.experiments.answers import Cause
from fleet_coordinator.analysis.experiments.changes import ChangeKind
from fleet_coordinator.analysis.experiments.explanation import Explanation
from fleet_coordinator.analysis.experiments.leaders import group_record, groups_to_bisect
from fleet_coordinator.analysis.experiments.outcomes import LEAST_PART
from fleet_coordinator.analysis.facts.conda import is_conda
from fleet_coordinator.analysis.result import Result
from fleet_coordinator.errors import InputError, suggest
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.runs.bisect.commit_legs import RELEASE_MARK
from fleet_coordinator.runs.bisect.subjects import read_repo
from fleet_coordinator.runs.bisect.surveyor import Surveyor
from fleet_coordinator.runs.driver import PreparedRun
from fleet_coordinator.runs.groups.bisector import make_bisector
from fleet_coordinator.runs.runner import run_record
from fleet_coordinator.spec.settings.keys import ARCHITECTURES
from fleet_coordinator.spec.settings.projects import WORKING_TREE
from fleet_coordinator.spec.spec import Spec
from fleet_proto.errors import as_text
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Bisection, Cell, Package


def prepare_bisection(spec: Spec, record: Bisection, budget: float, secrets: Secrets) -> PreparedRun:
    if not (record.variant or record.package or record.library.package or record.project):
        drafts = (draft for arch in ARCHITECTURES for draft in spec.cells(spec.hosts[0], arch))
        with_project = [draft.variant for draft in drafts if draft.settings.project]
        record.variant = spec.baseline if spec.baseline in with_project else next(iter(with_project), "")
    record.variant = record.variant or spec.baseline
    if record.variant not in spec.variants:
        hint = suggest(record.variant, spec.variants, "variants")
        raise InputError(f"the spec has no variant `{record.variant}`", hint)
    record.project, record.repo = secrets.mask_urls(record.project), secrets.mask_urls(record.repo)
    run = run_record(replace(spec, hosts=spec.hosts[:1], is_pool=False), secrets)
    run.budget_seconds = budget
    if spec.has_suite and not record.benchmark:
        run.survey.CopyFrom(record)
        return PreparedRun(run, secrets, partial(Surveyor, spec=spec, is_new=True))
    run.bisection.CopyFrom(record)
    return PreparedRun(run, secrets, partial(make_bisector, spec=spec))


def read_repos(arguments: Sequence[str], explained: RunEvidence, secrets: Secrets) -> dict[str, str]:
    """Reads the values of `fleet explain --repo`."""
    known, repos = sorted({each.name for known in explained.cells for each in known.cell.lock.packages}), {}
    for argument in arguments:
        if not (found := re.fullmatch(r"([\w.-]+)=(.+)", as_text(argument.strip()))):
            raise InputError("--repo takes PACKAGE=URL", "put the package's name and = before the repository")
        if (name := canonicalize_name(found[1])) not in known:
            raise InputError(f"--repo: the run has no package `{name}`", suggest(name, known, "packages"))
        repos[str(name)] = read_repo(found[2], secrets).origin
    return repos


def _is_release(package: Package) -> bool:
    return not package.kept or package.build.is_release


def _end(package: Package) -> str:
    build = package.build
    if not build.HasField("commit"):
        return RELEASE_MARK + package.version
    return WORKING_TREE if build.is_modified else build.commit.hash


def _of_cause(cause: Cause, fast: Cell, slow: Cell, repo: str) -> Bisection | None:
    """Returns None unless both sides have a wheel of the package, and their sources may differ."""
    name = cause.change.name
    sides = [each for cell in (fast, slow) for each in cell.lock.packages if each.name == name and not each.inherited]
    if len({is_conda(each) for each in sides}) > 1 or cause.change.is_native:
        return None
    if len(sides) < 2 or (sides[0].version == sides[1].version and all(map(_is_release, sides))):
        return None
    record = Bisection(package=name, variant=slow.variant, benchmark=slow.benchmark)
    if all(map(_is_release, sides)):
        record.good, record.bad, record.repo, record.finds_repo = sides[0].version, sides[1].version, repo, not repo
    else:
        # Only its own folder has a working tree.
        built = sorted((each for each in sides[::-1] if each.build.commit.hash), key=lambda p: not p.build.is_modified)
        record.good, record.bad = map(_end, sides)
        record.project = built[0].origin if built and (built[0].build.is_modified or not repo) else repo
    record.deepens.companions.extend(each.name for each in cause.companions if each.kind is ChangeKind.PACKAGE)
    return record


def _benchmarks_timeout(measured: RunEvidence, cell: Cell) -> float:
    """Returns 0 for a cell that is no suite's benchmark."""
    plans = (each.plan for each in measured.plans if cell.benchmark and cell.id in each.cells)
    return max((plan.measure.timeout_seconds for plan in plans), default=0)


def deeper_records(explanation: Explanation, explained: RunEvidence) -> Iterator[tuple[str, Bisection]]:
    """Yields the host and the record of a bisection for each package that is a cause, once for each two cells."""
    run, cells, seen = explanation.evidence.run, {each.cell.id: each.cell for each in explained.cells}, set()
    for answer in explanation.answers:
        fast, slow = cells[answer.inquiry.fast], cells[answer.inquiry.slow]
        for cause in (each for each in answer.causes if each.change.kind is ChangeKind.PACKAGE):
            key = fast.id, slow.id, cause.change.name
            record = _of_cause(cause, fast, slow, run.repos.get(cause.change.name, ""))
            if record and key not in seen and cause.recovered >= LEAST_PART:
                seen.add(key)
                record.series, record.variant = answer.inquiry.series, explained.run.survey.variant or record.variant
                record.timeout_seconds = _benchmarks_timeout(explained, slow)
                record.deepens.MergeFrom(
                    Bisection.Deepening(explanation=run.id, explained=run.explains, fast=fast.id, slow=slow.id)
                )
                yield slow.host, record


def leader_records(survey: Result) -> Iterator[Bisection]:
    """Yields the record of a bisection for each group of a survey's regressions. All search the same versions."""
    run = survey.evidence.run
    for group in groups_to_bisect(survey):
        record = copy.deepcopy(run.survey)
        record.benchmark, record.survey, record.series = group.leader.benchmark, run.id, str(group.leader.series)
        record.timeout_seconds = _benchmarks_timeout(survey.evidence, group.leader.candidate.cell)
        record.group.CopyFrom(group_record(group))
        yield record
