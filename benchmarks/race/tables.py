"""The race's results as Markdown. Verdicts are counted over all machines, and times are compared only within one."""

from collections import Counter
from statistics import median

from benchmarks.race.pairs import PAIRS
from benchmarks.race.schedule import ROWS
from benchmarks.race.tools import TOOLS


def chosen(results, **wanted):
    return [result for result in results if wanted.items() <= result.items()]


def tally(results, *verdicts):
    return sum(result["verdict"] in verdicts for result in results)


def machines(results):
    return list(dict.fromkeys(result["machine"] for result in results))


def row_title(pair, load, start):
    return f"{PAIRS[pair].title}, {'from cold' if start == 'cold' else load}"


def part(results, *verdicts):
    return f"{tally(results, *verdicts)} of {len(results)}" if results else ""


def seconds(results):
    said, whole = (median(result[key] for result in results) for key in ("seconds", "whole"))
    return f"{said:.1f} s ({whole:.1f} s)" if whole > said + 0.05 else f"{said:.1f} s"


def spread(results, key, style):
    values = [result[key] for result in results]
    return f"{median(values):{style}} [{min(values):{style}}, {max(values):{style}}]"


def filled_rows(results):
    """The title, pair and results of each row that has any."""
    for pair, load, start in ROWS:
        if found := chosen(results, pair=pair, load=load, start=start):
            yield row_title(pair, load, start), pair, found


def verdict_rows(results, tools):
    yield "verdicts", *tools
    for title, pair, found in filled_rows(results):
        outcomes = {"false alarms": ("slower", "faster"), "`same`": ("same",)}
        for outcome, verdicts in (outcomes if pair == "same" else {"caught": ("slower",)}).items():
            yield f"{title}: {outcome}", *(part(chosen(found, tool=tool), *verdicts) for tool in tools)


def time_rows(results, tools):
    yield "time to a verdict", *tools, "runs of each"
    for title, _, found in filled_rows(results):
        by_tool = [chosen(found, tool=tool) for tool in tools]
        yield title, *(seconds(own) if own else "" for own in by_tool), ", ".join(str(len(own)) for own in by_tool)


def fleet_rows(results):
    yield "fleet: median [least, most]", "seconds", "rounds", "ratio", "method"
    for title, _, found in filled_rows(chosen(results, tool="fleet")):
        methods = ", ".join(f"{count} {name}" for name, count in Counter(each["method"] for each in found).items())
        figures = spread(found, "seconds", ".1f"), spread(found, "rounds", "g"), spread(found, "ratio", ".3f")
        yield title, *figures, methods


def print_table(head, *rows):
    for row in head, ["---"] * len(head), *rows:
        print(f"| {' | '.join(row)} |")
    print()


def print_tables(results):
    tools = [tool for tool in TOOLS if chosen(results, tool=tool)]
    print_table(*verdict_rows(results, tools))
    for machine in machines(results):
        here = chosen(results, machine=machine)
        print(f"On {machine}:\n")
        print_table(*time_rows(here, tools))
        if chosen(here, tool="fleet"):
            print_table(*fleet_rows(here))
