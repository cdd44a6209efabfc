"""What `fleet runs` prints: a line for each past run."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from fleet_cli.render import units
from fleet_cli.render.documents.encoding import Document, timestamp
from fleet_cli.render.text import dim, joined, table
from fleet_coordinator.analysis.statistics.verdicts import Judgement
from fleet_coordinator.catalogue.listings import Listing
from fleet_coordinator.wording.names import listed
from fleet_coordinator.wording.units import counted
from fleet_proto.series import SeriesName

_MOST_LARGE_GAPS = 2


def runs_document(listings: Sequence[Listing]) -> Document:
    return {
        "runs": [
            {
                "run": each.run,
                "name": each.name,
                "status": each.status,
                "started": timestamp(each.started),
                "ended": None if each.ended is None else timestamp(each.ended),
                "hosts": each.hosts,
                "verdicts": each.verdicts,
                "large_gaps": [
                    {"metric": series, "verdict": verdict, "ratio": ratio}
                    for series, verdict, ratio, _ in each.large_gaps
                ],
                "explains": each.explains or None,
                "repeats": each.repeats or None,
                "imported": each.is_imported,
                "machine": each.machine or None,
                "benchmarks": each.benchmarks,
            }
            for each in listings
        ]
    }


def runs_lines(listings: Sequence[Listing], older: int, is_filtered: bool) -> list[str]:
    """`older` is the number of runs beyond the limit. With a filter, it only says whether there are any."""
    if not listings:
        return ["No run matches." if is_filtered else "No runs yet. Start one with `fleet run SPEC`."]
    rows = [["run", "started", "name", "hosts", "status", "result", ""]]
    for each in listings:
        started = f"{datetime.fromtimestamp(each.started):%Y-%m-%d %H:%M}"
        origin = "imported" if each.is_imported else each.repeats and f"repeats {each.repeats}"
        hosts = [each.machine or host if host == "local" else host for host in each.hosts]
        rows.append([each.run, started, each.name, listed(hosts, 3), each.status, _headline(each), dim(origin)])
    more = "older runs" if is_filtered else counted(older, "older run")
    return [*table(rows), dim(f"and {more}: see --limit")] if older > 0 else table(rows)


def _large_gaps(listing: Listing) -> Iterator[str]:
    for name, verdict, ratio, title in listing.large_gaps[:_MOST_LARGE_GAPS]:
        yield joined(f"; {title} ", units.verdict(Judgement(verdict, ratio), SeriesName.parse(name).is_memory))
    if rest := listing.large_gaps[_MOST_LARGE_GAPS:]:
        yield dim(f"; {counted(len(rest), 'more gap')}")


def _suite_headline(listing: Listing, benchmarks: int) -> str:
    counts = ", ".join(f"{count:,} {word}" for word, count in listing.counts.items() if count)
    text = counted(benchmarks, "benchmark") + (f": {counts}" if counts else "")
    if listing.counts["slower"]:
        return joined(text, "; at worst ", units.verdict(Judgement(*listing.worst), listing.is_of_memory))
    return f"{text}{',' if counts else ':'} none slower" if listing.worst else text


def _headline(listing: Listing) -> str:
    if listing.benchmarks and listing.benchmarks > 1:
        return _suite_headline(listing, listing.benchmarks)
    if listing.worst:
        among = f" (worst of {listing.judged} comparisons)" if listing.judged > 1 else ""
        return joined(units.verdict(Judgement(*listing.worst), listing.is_of_memory), dim(among), *_large_gaps(listing))
    series, value, unit = listing.figure or ("", None, "")
    return listing.answer if value is None else units.figure(value, SeriesName.parse(series), unit)
