"""What the experiments inside a package found: the changed code with its diff, or why the answer stays the package."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterator

from fleet_cli.render.text import dim, heading, joined, styled
from fleet_coordinator.analysis.experiments.code.answers import CodeAnswer, ProvedCode, edit_name
from fleet_coordinator.analysis.experiments.code.search import ENOUGH, CodeSearch
from fleet_coordinator.analysis.experiments.outcomes import Outcome
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted

# The terminal shows about this many lines of diffs for a package, and at least the second number for each edit.
_MOST_LINES, _FEWEST_LINES = 30, 6
_OFTEN, _LONGEST_KEYWORD = 5, 8
_COLOURS = {"+": "green", "-": "red"}


def short_reason(outcome: Outcome) -> str:
    return textwrap.shorten(re.sub(r"\S*/site-packages/", "", outcome.reason), 140, placeholder="…")


def code_title(proved: ProvedCode) -> str:
    edit = proved.edit
    return f"{edit.file}: {edit.title or edit.name}" if edit.name else f"{edit.file}, as a whole"


def code_sentence(code: CodeAnswer) -> str:
    search = code.search
    if search is None or not (search.is_finished or search.proof):
        return f"The search inside {code.package} is not finished."
    if not search.proof:
        return f"The answer stays all of {code.package}: {_why_no_code(code, search)}."
    names = listed([edit_name(each.edit) for each in code.proved], 4)
    changes = f"the change{'s' if code.proved[1:] else ''} to {names}"
    if code.is_reversed:
        text = (
            f"Inside {code.package}, making {changes} in the fast version brings back {code.recovered:.0%} of the gap."
        )
    else:
        text = f"Inside {code.package}, undoing {changes} recovers {code.recovered:.0%} of the gap."
    if not search.is_finished:
        return f"{text} The search is not finished."
    return text if search.proof.part >= ENOUGH else f"{text} The rest {_where_the_rest_is(search)}."


def _compiled(search: CodeSearch) -> str:
    return listed([path.rpartition("/")[2] for path in search.code.compiled_files], 2)


def _where_the_rest_is(search: CodeSearch) -> str:
    if search.proof and search.part_of_files is not None and search.part_of_files - search.proof.part < 1 - ENOUGH:
        return "is not in its Python files"
    return "was not traced to any one change"


def _why_no_code(code: CodeAnswer, search: CodeSearch) -> str:
    failed = [outcome for outcome in code.experiments.values() if outcome.state == "skipped"]
    native = f"; its compiled code differs too, and cannot be mixed ({_compiled(search)})" if _compiled(search) else ""
    if code.status == "no source":
        return search.code.obstacle
    if code.status == "elsewhere":
        text = (
            "exchanging its Python files does not move the gap" if search.code.edits else "its Python code is the same"
        )
        left = f"its compiled code ({_compiled(search)})" if _compiled(search) else "its metadata"
        return f"{text}, which leaves {left}{' and the packages that move with it' if code.has_companions else ''}"
    if code.status == "compiled":
        where = f"{min(1, search.code.compiled_share):.0%} of the gap is in its compiled code ({_compiled(search)})"
        return f"{where}, which differs and cannot be mixed, and the Python changes that were tried do not move it"
    if code.status == "no mixture":
        return f"no mixture of its two versions runs and does the same work ({short_reason(failed[0])}){native}"
    if code.status == "undecided":
        return "its two versions failed, or could not be told apart, in the experiments on its code"
    if code.status == "gave up" and search.is_secondary:
        return "its code is searched for the main gap only; `fleet explain --metric` follows this one"
    if code.status == "spread":
        return f"its changed code moves {search.largest_part:.0%} of its gap, but no few changes do"
    tried = f"{counted(len(code.experiments), 'mixture')} of its two versions"
    return f"{tried}{f', of which {len(failed)} did not run,' if failed else ''} isolated no change{native}"


def code_lines(code: CodeAnswer) -> Iterator[str]:
    note = dim(f"  ({counted(len(code.experiments), 'experiment')})") if code.proved else ""
    yield joined("  ", heading(code_sentence(code)) if code.proved else code_sentence(code), note)
    room = _MOST_LINES
    for number, proved in enumerate(code.proved, 1):
        part = f"  {proved.recovered:.0%}" if proved.recovered < code.recovered else ""
        yield from ("", joined(f"  {code_title(proved)}", dim(part)))
        lines = _brief(proved.edit.diff)
        if not proved.edit.name and (repeated := _most_repeated(lines)):
            yield dim(f"    {repeated}")
        most = max(_FEWEST_LINES, room - _FEWEST_LINES * (len(code.proved) - number))
        room -= len(lines[:most])
        for line in lines[:most]:
            colour = _COLOURS.get(line[:1])
            yield joined("    ", styled(line, fg=colour) if colour else dim(line))
        if lines[most:]:
            yield dim(f"    … {counted(len(lines) - most, 'more line')}, in --json")


def _most_repeated(lines: list[str]) -> str:
    """Names the line that a file's diff adds most often, since one change in many places is proved only as the file."""
    added = Counter(line[1:].strip() for line in lines if line[0] == "+" and len(line[1:].strip()) > _LONGEST_KEYWORD)
    often = ((text, count) for text, count in added.most_common(1) if count >= _OFTEN)
    return next((f"the line that it adds most often, {count} times, is `{text}`" for text, count in often), "")


def _brief(diff: str) -> list[str]:
    """Returns a diff's lines with one line of context, and without the indentation that all of them have."""
    lines = [line.expandtabs(4) for line in diff.split("\n") if line[1:].strip()]
    near = {n + step for n, line in enumerate(lines) if line[0] != " " and line[0] != "@" for step in (-1, 0, 1)}
    kept = [line for n, line in enumerate(lines) if n in near or not near or line[0] == "@"]
    indent = min((len(line) - 1 - len(line[1:].lstrip()) for line in kept if line[0] in "+- "), default=0)
    return [f"{line[0]} {line[1 + indent :]}" if line[0] in "+- " else line for line in kept]
