"""Reads the two wheels of a package that is a cause: records how their code differs, and makes mixtures of it."""

import asyncio
import contextlib
import copy
import io
import zipfile
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from typing import TypeVar

from fleet_coordinator.analysis.diagnosis.diagnose import Diagnosis
from fleet_coordinator.analysis.experiments.code.directions import Edits
from fleet_coordinator.analysis.experiments.code.suspicion import Outline, files_that_ran, suspicions
from fleet_coordinator.context import RunContext
from fleet_coordinator.hosts.shipping import wheel_of
from fleet_coordinator.packages.code.comparison import Comparison
from fleet_coordinator.packages.code.mixtures import Mixer
from fleet_coordinator.packages.code.versions import Version, is_test
from fleet_coordinator.planning.plans import set_id
from fleet_coordinator.planning.recipes import with_overlay
from fleet_coordinator.privacy.files import masked_file
from fleet_proto.errors import as_text
from fleet_proto.schema.records_pb2 import Cell, CodeEdit, PackageCode

T = TypeVar("T")

# If the changed Python files are no larger than this, all are split at once. Otherwise only those that ran.
_SMALL_BYTES = 1 << 20


class CodeReader:
    """`comparison` is None if a side has no wheel to read."""

    def __init__(self, context: RunContext, comparison: Comparison | None) -> None:
        self._context, self._comparison = context, comparison

    async def _read(self, work: Callable[[Comparison], T]) -> T:
        """Parsing takes seconds, which must neither hold up other hosts nor disturb this machine's trials."""
        assert self._comparison
        async with self._context.measurement_lock.heavy_work():
            return await asyncio.to_thread(work, self._comparison)

    async def compare(self, code: PackageCode, diagnosis: Diagnosis) -> None:
        """Fills in the edits of a new record."""
        if self._comparison is None:
            code.obstacle = "it is inherited on one side, so there is no wheel to take its code from"
        else:
            await self._read(lambda comparison: _compare(comparison, code, diagnosis))

    async def split(self, code: PackageCode, path: str) -> None:
        code.edits.extend(await self._read(lambda comparison: _statement_edits(comparison, path, len(code.edits))))
        code.split_files.append(path)

    async def add_diffs(self, code: PackageCode, edits: Edits) -> None:
        lacking = [code.edits[index] for index in edits if not code.edits[index].diff]
        diffs = await self._read(lambda comparison: [comparison.diff(edit.file, edit.name) for edit in lacking])
        for edit, diff in zip(lacking, diffs, strict=True):
            edit.diff = masked_file(edit.file, as_text(diff), self._context.secrets)

    async def mixed(self, plain: Cell, name: str, code: PackageCode, edits: Edits, is_reversed: bool) -> Cell:
        """Returns a copy of a cell whose package has these edits from the other version."""
        places = [(code.edits[index].file, code.edits[index].name) for index in edits]
        mixture = await self._read(lambda comparison: Mixer(comparison, is_reversed).mix(places))
        archive = await self._context.files.add(f"{code.package}-mixture.zip", io.BytesIO(mixture.archive))
        cell = copy.deepcopy(plain)
        cell.variant = name
        cell.recipe.environment.CopyFrom(with_overlay(plain.recipe.environment, archive, mixture.removed))
        set_id(cell)
        return cell


@contextlib.asynccontextmanager
async def open_code(context: RunContext, name: str, fast: Cell, slow: Cell) -> AsyncIterator[CodeReader]:
    with contextlib.ExitStack() as stack:
        versions = []
        for cell in (fast, slow):
            package = next(each for each in cell.lock.packages if each.name == name)
            if not package.inherited:
                versions.append(Version(stack.enter_context(zipfile.ZipFile(await wheel_of(context, package, cell)))))
        yield CodeReader(context, Comparison(*versions) if versions[1:] else None)


def _compare(comparison: Comparison, code: PackageCode, diagnosis: Diagnosis) -> None:
    fast, slow, ran = comparison.fast.files, comparison.slow.files, files_that_ran(diagnosis)
    files = [path for path in comparison.files if path in ran or not is_test(path)]
    sources = [path for path in files if path.endswith(".py") and path in fast and path in slow]
    is_small = sum(slow[path].file_size for path in sources) <= _SMALL_BYTES
    split = [path for path in sources if is_small or path in ran]
    code.compiled_files.extend(comparison.compiled_files)
    hot, compiled = diagnosis.gap.hot_libraries if diagnosis.gap else [], tuple(comparison.compiled_files)
    code.compiled_share = sum(share for library, share in hot if library.path.endswith(compiled))
    code.split_files.extend(split)
    for path in split:
        code.edits.extend(_statement_edits(comparison, path, len(code.edits)))

    # Adding or removing what only one version uses does nothing by itself, so its users are tried first.
    candidates = {(edit.file, edit.name) for edit in code.edits if not _is_helper(edit, comparison, split)}
    # Unchanged code that ran shows which of the changed constants are in use.
    outlined = dict.fromkeys([*split, *(path for path in slow if is_small and path in ran)])
    rated = suspicions([each for path in outlined for each in _outlines(comparison, path, candidates)], diagnosis)
    of_files = dict.fromkeys(ran, 1e-6)
    for edit in code.edits:
        edit.suspicion = rated.get((edit.file, edit.name), 0) if (edit.file, edit.name) in candidates else 0
        of_files[edit.file] = max(of_files.get(edit.file, 0), edit.suspicion)
    for path in files:
        if not (path in split and comparison.is_equivalent(path)):
            in_both = path in fast and path in slow
            suspicion = of_files.get(path, 0) if in_both else 0
            code.edits.add(file=path, in_fast=path in fast, in_slow=path in slow, suspicion=suspicion)
    code.first_edits = len(code.edits)


def _is_helper(edit: CodeEdit, comparison: Comparison, split: Sequence[str]) -> bool:
    """Whether only one version has the statement, along with other changed code that uses it."""
    if edit.in_fast and edit.in_slow:
        return False
    if not edit.is_function:
        return bool(edit.needs if edit.in_slow else edit.needs_in_reverse)
    name = edit.name.rpartition(".")[2]
    if name.startswith("__") or name in (comparison.fast if edit.in_slow else comparison.slow).definitions:
        return False  # It may override another.
    modules = (both[edit.in_slow] for path in split if (both := comparison.modules(path)))
    return any(module.words[name] > module.source.count(f"def {name}(") for module in modules if name in module.words)


def _statement_edits(comparison: Comparison, path: str, first_index: int) -> list[CodeEdit]:
    modules, names = comparison.modules(path), comparison.changed_names(path)
    if modules is None:
        return []
    indexes = {name: index for index, name in enumerate(names, first_index)}
    mixers = Mixer(comparison, is_reversed=False), Mixer(comparison, is_reversed=True)
    edits = []
    for name in names:
        fast, slow = (module.named.get(name, []) for module in modules)
        edit = CodeEdit(file=path, name=as_text(name), in_fast=bool(fast), in_slow=bool(slow))
        edit.is_function = any(statement.is_function for statement in (*fast, *slow))
        edit.title = as_text((slow or fast)[0].title)
        for needs, mixer in zip((edit.needs, edit.needs_in_reverse), mixers, strict=True):
            needs.extend(sorted(indexes[other] for other in mixer.needs(path, name) if other in indexes))
        edits.append(edit)
    return edits


def _outlines(comparison: Comparison, path: str, candidates: Collection[tuple[str, str]]) -> Iterator[Outline]:
    modules = comparison.modules(path) or ()
    for name in dict.fromkeys(name for module in modules for name in module.named):
        statements = [statement for module in modules for statement in module.named.get(name, ())]
        uses = [statement.uses for statement in statements]
        yield Outline(
            path,
            name,
            any(statement.is_function for statement in statements),
            (path, name) in candidates,
            {word for statement in statements for word in statement.binds},
            {word for each in uses for word in each.functions},
            {word for each in uses for word in each.stores},
            {word for each in uses for word in (*each.names, *each.attributes)},
            any(each.imports for each in uses),
        )
