"""Masks a run's secrets as it is loaded. The first release stored them in clear, and stored runs are never changed."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import Message

from fleet_coordinator.errors import InputError
from fleet_coordinator.evidence.placeholders import comparable_copies
from fleet_coordinator.evidence.runs import RunEvidence
from fleet_coordinator.evidence.suites import SuiteEvidence
from fleet_coordinator.privacy.files import learn_shipped, masked_file
from fleet_coordinator.privacy.message_fields import change_texts
from fleet_coordinator.privacy.scanner import learn_tokens
from fleet_coordinator.privacy.settings import masked
from fleet_proto.privacy.private_variables import learn_variables, mask_variables
from fleet_proto.privacy.secret_names import NAME_PARTS
from fleet_proto.privacy.secret_spans import is_mixed_and_random
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import Benchmarks, Event, Recipe, Table
from fleet_proto.schema.evidence_pb2 import ProcessMap, TrialResult
from fleet_proto.schema.records_pb2 import Cell, Change, Run, StoredRun
from fleet_proto.values import from_table, to_table

_MAY_HOLD_SECRET = re.compile(rf"{NAME_PARTS}|://|login|\w{{12}}|[ \"']-[pua]", re.IGNORECASE)
_PRINTED_VARIABLE = re.compile(r"""^(?:declare -x |export )?([A-Z][A-Z0-9_]*)=["']?(.*?)["']?$""", re.MULTILINE)


@dataclass
class MaskedEvidence(RunEvidence):
    # The secrets that were masked, which a rerun or an explanation needs in order to run the cells again.
    secrets: Secrets = field(default_factory=lambda: Secrets(""), repr=False, compare=False)


class Masker:
    """Replaces the secrets in a run's messages by placeholders, in place. Masked text stays the same."""

    def __init__(self, run: Run, cells: Sequence[Cell], processes: Sequence[ProcessMap], files: Path) -> None:
        self.secrets = Secrets(run.salt)
        self._cells, self._files = cells, files
        self._knows_files = False
        self._recipes = {cell.id: cell.recipe for cell in cells}
        # A cell that failed early has no record of its variables, though its output may show them.
        unmapped = self._recipes.keys() - {process.cell for process in processes}
        self._lacks_variables = not run.is_masked and any(
            "setup" in from_table(cell.settings) for cell in cells if cell.id in unmapped
        )
        # Learn all secrets before masking any, since a value may appear unlabelled before the place that names it.
        self.run(deepcopy(run))
        for settings in {cell.settings.SerializeToString() for cell in cells}:
            masked(from_table(Table.FromString(settings)), self.secrets)
        for process in processes:
            if not process.salt_id:
                learn_variables(process.variables, self._recipes.get(process.cell, Recipe()), self.secrets)

    @classmethod
    def of_evidence(cls, evidence: RunEvidence, files: Path) -> "Masker":
        """Makes a run's masker. If the run was stored masked, it only searches output, for tokens that agents miss."""
        if evidence.run.is_masked:
            return cls(Run(salt=evidence.run.salt), [], [], files)
        known = evidence.cells
        return cls(evidence.run, [each.cell for each in known], [each.process for each in known if each.process], files)

    def learn_files(self) -> None:
        if not self._knows_files:
            self._knows_files = True
            learn_shipped((file for cell in self._cells for file in cell.recipe.files), self._files, self.secrets)

    def _output(self, text: str) -> str:
        self.learn_files()
        learn_tokens(text, self.secrets)
        if self._lacks_variables:
            learn_variables(dict(_PRINTED_VARIABLE.findall(text)), Recipe(), self.secrets)
            for word in filter(is_mixed_and_random, re.findall(r"[\w-]{12,}", text)):
                self.secrets.hide(word)
        return self.secrets.mask(text)

    def texts(self, message: Message | None) -> None:
        """Masks the free text in a problem, a log line or a trial's output."""
        if message is not None:
            change_texts(message, lambda text, name: text if name.endswith((".cell", ".trial")) else self._output(text))

    def _table(self, table: Table, key: str = "") -> None:
        old = from_table(table)
        new = {name: masked(value, self.secrets, f"{key}.{name}".lstrip(".")) for name, value in old.items()}
        if repr(new) != repr(old):
            table.CopyFrom(to_table(new))

    def run(self, run: Run) -> None:
        text = "\n".join([run.spec_text, *run.overrides])
        if _MAY_HOLD_SECRET.search(text) or self.secrets.terms_in(text):
            self._spec(run)
        for change in (change for inquiry in run.inquiries for change in inquiry.changes):
            self._change(change)
        for edit in (edit for code in run.code for edit in code.edits if edit.diff):
            edit.diff = masked_file(edit.file, edit.diff, self.secrets)

    def _spec(self, run: Run) -> None:
        # Imported here because the spec's parser is slow to import, and most runs do not need it.
        from fleet_coordinator.spec import toml
        from fleet_coordinator.spec.overrides import parse_override
        from fleet_coordinator.spec.stored import stored_override, stored_text

        with contextlib.suppress(InputError):
            pairs = [(text, parse_override(text)) for text in run.overrides]
            run.overrides[:] = [stored for pair in pairs for stored in stored_override(*pair, self.secrets)]
        try:
            run.spec_text = stored_text(run.spec_text, toml.parse(run.spec_text, Path(run.spec_path)), self.secrets)
        except InputError:
            run.spec_text = self.secrets.mask(run.spec_text)

    def _change(self, change: Change) -> None:
        key = {"env": f"env.{change.name}", "param": f"params.{change.name}"}.get(change.kind, "command")
        self._table(change.fix)
        for side in ("fast", "slow"):
            if text := getattr(change, side):
                setattr(change, side, masked(text, self.secrets, key))
        change.advice = self.secrets.mask_setting(change.advice)

    def cell(self, cell: Cell) -> None:
        secrets, recipe = self.secrets, cell.recipe
        self._table(cell.settings)
        self._table(cell.matrix)
        self._table(recipe.workload.params, "params")
        cell.variant = secrets.mask_setting(cell.variant)
        for name, value in list(recipe.env.items()):
            recipe.env[name] = masked({name: value}, secrets, "env")[name]
        lists = {"wrap": recipe.wrap, "command": recipe.program.command, "args": recipe.program.args}
        for key, words in {**lists, "setup": recipe.environment.setup.lines}.items():
            if words:
                words[:] = masked(list(words), secrets, key)
        if recipe.program.line:
            recipe.program.line = masked(recipe.program.line, secrets, "command")
        for swap in recipe.environment.swaps:
            swap.source = secrets.mask_urls(swap.source)
        for package in cell.lock.packages:
            package.origin, package.request = secrets.mask_urls(package.origin), secrets.mask_urls(package.request)

    def process(self, process: ProcessMap) -> None:
        process.remarks[:] = map(self._output, process.remarks)
        if process.salt_id:
            return  # The agent has already masked this process's variables.
        mask_variables(process, self._recipes.get(process.cell, Recipe()), self.secrets)
        process.configuration.update(
            {key: self.secrets.mask_known(text) for key, text in process.configuration.items()}
        )
        for each in process.processes:
            each.name = self.secrets.mask_known(each.name)

    def result(self, result: TrialResult) -> None:
        if "'" in result.value.preview or '"' in result.value.preview:
            result.value.preview = self._output(result.value.preview)
        if result.HasField("failure"):
            self.texts(result.failure.problem)
        if result.skipped:
            result.skipped = self._output(result.skipped)

    def _listing(self, entries: Iterable[Benchmarks.Entry]) -> None:
        for entry in entries:
            self.texts(entry.problem)
            if entry.skipped:
                entry.skipped = self._output(entry.skipped)

    def _suite(self, suite: SuiteEvidence) -> None:
        self._listing(entry for entries in suite.listings.values() for entry in entries.values())
        for known in suite.swept.values():
            known.skipped = known.skipped and self._output(known.skipped)
            for result in filter(None, (*known.trials.values(), known.failed_trial)):
                self.result(result)

    def event(self, event: Event) -> None:
        kind = event.WhichOneof("body")
        if kind == "process":
            self.process(event.process)
        elif kind == "result":
            self.result(event.result)
        elif kind == "benchmarks":
            self._listing(event.benchmarks.entries)
        elif kind in ("output", "log", "finished"):
            self.texts(getattr(event, kind))

    def evidence(self, evidence: RunEvidence) -> MaskedEvidence:
        """Masks a run's evidence in place, and returns it together with the secrets that were found."""
        cells = [cell for plan in evidence.all_plans for cell in plan.cells.values()]
        if not evidence.run.is_masked:
            self.run(evidence.run)
            for cell in cells:
                self.cell(cell.cell)
        for host in evidence.hosts.values():
            self.texts(host.problem or None)
        for cell in cells:
            self.texts(cell.problem)
            for failure in cell.profile_failures.values():
                self.texts(failure.problem)
            for result in filter(None, (*cell.trials.values(), cell.failed_trial)):
                self.result(result)
            if cell.process:
                self.process(cell.process)
        for suite in filter(None, (plan.suite for plan in evidence.plans)):
            self._suite(suite)
        for cell, process in zip(cells, comparable_copies([cell.process for cell in cells]), strict=True):
            cell.process = process
        return MaskedEvidence(**vars(evidence), secrets=self.secrets)


def mask_stored_runs(runs: Sequence[StoredRun], files: Path) -> Secrets:
    """Masks an exported run together with its explanation, in place, and returns the secrets that were found."""
    cells = [cell for stored in runs for plan in stored.plans for cell in plan.cells]
    events = [each.event for stored in runs for each in stored.events]
    processes = [event.process for event in events if event.HasField("process")]
    masker = Masker(max((stored.run for stored in runs), key=lambda run: len(run.spec_text)), cells, processes, files)
    masker.learn_files()
    for cell in cells:
        masker.cell(cell)
    for event in events:
        masker.event(event)
    for stored in runs:
        masker.run(stored.run)
        problems = [*(host.problem for host in stored.hosts), *(failure.problem for failure in stored.failures)]
        for message in (*problems, *stored.logs):
            masker.texts(message)
    return masker.secrets
