"""Translates uv's error messages into errors that speak of the spec."""

import re

from fleet_coordinator.packages.resolution.query import Query, project_of
from fleet_coordinator.packages.targets import Target
from fleet_proto.errors import FleetError

_NO_ANSWER = re.compile(r"error sending request|server error \(5\d\d|429 Too Many Requests|timed out")


class IndexUnreachable(FleetError):
    """An index did not respond, so it may still have the packages."""


def no_wheel(project: str, target: Target) -> FleetError:
    return FleetError(
        f"{project} has no wheel for Python {target.python} on {target.arch} with {target.libc} {target.libc_version}, "
        "and no sdist that tells its dependencies without being built",
        "choose a version or `python` that has one, or name its sdist or git URL in `requirements` to have it built",
    )


def translate_uv_error(reason: str, query: Query, sdists: list[str]) -> FleetError:
    reason = re.sub(r"\bfleet-cell(==0)?\b", "the spec", reason)
    if missing := re.search(r"there (?:is no version|are no versions) of ([^\s,]+)", reason):
        return FleetError(
            f"no such version: no index has {missing[1]}",
            "check the version. A nightly or +cpu build needs its index in `sources` or `find_links`",
        )
    if missing := re.search(r"(\S+) was not found in the (?:package registry|provided package locations)", reason):
        refused = " An index refused the credentials." if re.search(r"\b40[13] (Unauth|Forbid)", reason) else ""
        # When uv searches all indexes, it silently ignores a 401 or 403.
        if not refused and query.indexes.general.strategy != "first-index":
            refused = " An index that refuses the credentials looks empty."
        return FleetError(
            f"no such package: no index has {missing[1]}", f"check its spelling, and the index settings.{refused}"
        )
    if by_url := re.search(r"Failed to (?:download and )?build `(\S+) @ (\S+)`.* is disabled", reason, re.S):
        return FleetError(
            f"a package asks for {by_url[1]} from {by_url[2]}, and fleet builds only the sources that the spec names",
            f"add `{by_url[1]} @ URL` to `requirements`. If a build needs it, put its wheel or sdist in a folder of "
            f'`find_links`, and set build.requires = ["{by_url[1]}"]',
        )
    if sdists and re.search(r"Failed to (download and )?build|no usable wheels|no source distribution", reason):
        asked = [text for text in query.requirements if project_of(text) == sdists[-1]]
        return no_wheel(asked[0] if asked else sdists[-1], query.target)
    if "No solution found" in reason:
        hint = "change a requirement, or `python`"
        if query.inherited:
            hint += ". An inherited package stays unless `requirements` asks for another version of it"
        return FleetError(
            f"the requirements cannot be met for Python {query.target.python} on {query.target.arch}: "
            + reason.partition("dependencies")[2].strip(": ")[:1200],
            hint,
        )
    return (IndexUnreachable if _NO_ANSWER.search(reason) else FleetError)(
        f"cannot lock the packages: {reason[:1200]}", "check the index settings, and that this machine reaches them"
    )
