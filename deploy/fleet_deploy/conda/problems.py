"""The input and output of conda's solver, which pass to and from its process as JSON."""

from dataclasses import dataclass

import msgspec


@dataclass(frozen=True)
class Wish:
    name: str
    # A match spec without a channel, and the URL of the only channel that may meet it.
    spec: str
    channel: str = ""
    # Each is empty unless the spec gives it exactly.
    version: str = ""
    build: str = ""
    # The file and line that the wish is from. Only such a wish may get another build than it names.
    where: str = ""


class Record(msgspec.Struct, frozen=True):
    name: str
    version: str
    build: str
    subdir: str
    url: str
    build_number: int = 0
    depends: list[str] = []
    constrains: list[str] = []
    sha256: str = ""
    md5: str = ""


class Problem(msgspec.Struct, frozen=True):
    channels: list[str]
    priority: str
    subdir: str
    # The version and build string of each virtual package, such as __glibc.
    virtual: dict[str, tuple[str, str]]
    wishes: list[Wish]
    # The packages to keep, and by name the versions to choose, wherever the wishes allow.
    kept: list[Record] = []
    held: dict[str, str] = {}
    # The wishes are from a list of another platform's packages.
    is_foreign: bool = False


class Solution(msgspec.Struct, frozen=True):
    records: list[Record]
    # A sentence for each wish that was not met as it stands.
    notes: list[str] = []
