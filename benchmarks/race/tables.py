"""The race's results as Markdown. Verdicts are counted over all machines, and times are compared only within one."""

from statistics import median

from benchmarks.race.tools import TOOLS

LOADS = "idle", "busy"


def chosen(results, **wanted):
    return [result for result in results if wanted.items() <= result.items()]


def tally(results, *verdicts):
    return sum(result["verdict"] in verdicts for result in results)


def machines(results):
    return list(dict.fromkeys(result["machine"] for result in results))


def part(results, *verdicts):
    return f"{tally(results, *verdicts)} of {len(results)}" if results else ""


def seconds(results):
    said, whole = (median(result[key] for result in results) for key in ("seconds", "whole"))
    return f"{said:.1f} s ({whole:.1f} s)" if whole > said + 0.05 else f"{said:.1f} s"


def verdict_rows(results):
    yield "verdicts", *TOOLS
    for load in LOADS:
        for name, pair, verdicts in (
            ("no change, {}: false alarms", "same", ("slower", "faster")),
            ("no change, {}: `same`", "same", ("same",)),
            ("+10%, {}: caught", "more", ("slower",)),
            ("the real pair, {}: caught", "real", ("slower",)),
        ):
            found = chosen(results, pair=pair, load=load)
            yield name.format(load), *(part(chosen(found, tool=tool), *verdicts) for tool in TOOLS)


def time_rows(results, letters):
    yield "time to a verdict", "machine", *TOOLS, "runs of each"
    rows = [("the real pair, idle, from cold", "real", "idle", "cold")]
    for name, pair in (("the real pair", "real"), ("+10%", "more"), ("no change", "same")):
        rows += [(f"{name}, {load}", pair, load, "warm") for load in LOADS]
    for name, pair, load, start in rows:
        for machine, letter in letters.items():
            found = [chosen(results, tool=tool, pair=pair, load=load, start=start, machine=machine) for tool in TOOLS]
            if any(found):
                counts = ", ".join(str(len(own)) for own in found)
                yield name, letter, *(seconds(own) if own else "" for own in found), counts


def machine_rows(results, letters):
    yield "machine", "runs", *(f"fleet, no change, {load}: `same`" for load in LOADS), "fleet's provisional verdict"
    for machine, letter in letters.items():
        here = chosen(results, machine=machine)
        same = (part(chosen(here, tool="fleet", pair="same", load=load), "same") for load in LOADS)
        real = chosen(here, pair="real", load="idle", start="warm")
        hints = [result["provisional"] for result in real if "provisional" in result]
        yield f"{letter}: {machine}", str(len(here)), *same, f"{median(hints):.1f} s" if hints else ""


def print_tables(results):
    letters = {machine: chr(ord("A") + number) for number, machine in enumerate(machines(results))}
    for head, *rows in verdict_rows(results), time_rows(results, letters), machine_rows(results, letters):
        for row in head, ["---"] * len(head), *rows:
            print(f"| {' | '.join(row)} |")
        print()
