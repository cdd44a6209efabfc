"""The changes that move one library of a package: one that its wheel bundles, or that conda installs for it."""

from collections.abc import Iterator

from fleet_coordinator.analysis.diagnosis.findings.blas import blas_in_use
from fleet_coordinator.analysis.diagnosis.findings.remedy import conda_blas, library_of
from fleet_coordinator.analysis.diagnosis.gap import Gap
from fleet_coordinator.analysis.experiments.changes import BLAS, Change, ChangeKind
from fleet_coordinator.analysis.facts.conda import dependencies, is_conda, is_native
from fleet_coordinator.analysis.facts.libraries import file_name, is_runtime, title
from fleet_coordinator.analysis.facts.side import Side
from fleet_coordinator.analysis.strengths import SUPPORT
from fleet_proto.library_names import stem
from fleet_proto.schema.evidence_pb2 import Component, Library


def _libraries(side: Side, package: str) -> list[Library]:
    """Returns the shared libraries that a package brought and that were loaded, without its extension modules."""
    natives = (each for each in side.packages.values() if is_native(each) and each.name != "python")
    owners = {package, *(each.name for each in dependencies([side.packages[package]], natives))}
    own = (library for library in side.process.libraries if library.package in owners and library.sha256)
    return [library for library in own if file_name(library.path).startswith("lib") and ".cpython-" not in library.path]


def library_changes(gap: Gap, package: str, on_copies: bool) -> Iterator[Change]:
    """Yields a change, and its reverse, for each of a package's libraries whose counterpart on the fast side differs.

    Between two conda packages, each library is a package and has a change already.
    """
    own = [side.packages[package] for side in gap.sides if package in side.packages]
    if not gap.is_same_arch or len(own) < 2 or all(map(is_conda, own)) or any(map(is_native, own)):
        return
    if any(each.inherited for each in own) and not on_copies:
        return
    has_conda, others = any(map(is_conda, own)), _libraries(gap.fast, package)
    if has_conda:
        yield from _blas_changes(gap, package)
    hot = {library.path: share for library, share in gap.hot_libraries}
    for library in _libraries(gap.slow, package):
        # A general-purpose library that has changed its name, as libpng15 did to libpng16, has changed its ABI too.
        name, role = file_name(library.path), library.identity.role if is_runtime(library.identity) else ""
        twins = [other for other in others if stem(file_name(other.path)) == stem(name)]
        twins = twins or [other for other in others if role and other.identity.role == role]
        if len(twins) != 1 or twins[0].sha256 == library.sha256 or (has_conda and role in ("blas", "lapack")):
            continue
        texts, key = (_described(twins[0]), _described(library)), f"bundled {package}/{name}"
        share = max(hot.get(library.path, 0), gap.contention if role == "openmp" else 0)
        is_suspect = bool(role or has_conda) and share >= SUPPORT
        fix, is_native_here = library_of(gap.fast, twins[0], library), is_conda(own[1])
        change = Change(
            key, ChangeKind.LIBRARY, stem(name), *texts, fix, (), package, is_suspect, is_native=is_native_here
        )
        yield change
        yield change.reverse(library_of(gap.slow, library, twins[0]))


def _blas_changes(gap: Gap, package: str) -> Iterator[Change]:
    """A wheel's BLAS often has its own names for its symbols, so the conda side gets conda's build of that BLAS."""
    fast, slow = blas_in_use(gap.native.fast), blas_in_use(gap.native.slow)
    if not (fast and slow and slow[0].library in _libraries(gap.slow, package)):
        return
    (ours, wanted, _), (theirs, had, _) = fast, slow
    if wanted.implementation == had.implementation:
        forward = backward = None
    else:
        forward, backward = conda_blas(gap.slow, wanted), conda_blas(gap.fast, had)
    fix = forward or library_of(gap.fast, ours.library, theirs.library)
    texts = _blas_title(wanted, not forward), _blas_title(had, not forward)
    if fix and ours.library.sha256 != theirs.library.sha256:
        is_hot = any(each.path == theirs.library.path and share >= SUPPORT for each, share in gap.hot_libraries)
        change = Change(f"library {BLAS}", ChangeKind.LIBRARY, BLAS, *texts, fix, inside=package, suspected=is_hot)
        yield change
        yield change.reverse(backward or library_of(gap.slow, theirs.library, ours.library))


def _blas_title(blas: Component, with_version: bool) -> str:
    return "the reference BLAS" if blas.implementation == "netlib" else title(blas, with_version)


def _described(library: Library) -> str:
    name = file_name(library.path)
    if is_runtime(library.identity):
        return f"{title(library.identity)} ({name})"
    return f"{name} ({', '.join(filter(None, [title(library.identity), library.sha256[:8]]))})"
