"""Tells what a shared library is, and how it was built, from the file's content and never from its name."""

from __future__ import annotations

import errno

from elftools.common.exceptions import ELFParseError

from fleet_agent.libraries.elf import build, machine_code
from fleet_agent.libraries.elf.components import components
from fleet_agent.libraries.elf.reader import BadFile, ElfFile
from fleet_proto.schema.evidence_pb2 import Library


def examine(path: str) -> Library:
    """Returns the fields of a Library that depend only on its content. Raises OSError if the file cannot be read."""
    with open(path, "rb") as file:
        try:
            elf = ElfFile(file)
            identity, embedded = components(elf)
            command_lines = build.command_lines(elf)
            return Library(
                identity=identity,
                embedded=embedded,
                compilers=build.compilers(elf),
                flags=build.flags(command_lines),
                unoptimised=_unoptimised(elf, command_lines),
            )
        except BadFile as error:
            return Library(problem=str(error))
        except ELFParseError:
            return Library(problem="truncated")
        except Exception as error:
            # On a damaged file, pyelftools raises errors of many types, such as EINVAL for an absurd offset.
            if isinstance(error, OSError) and error.errno != errno.EINVAL:
                raise
            return Library(problem="a damaged ELF file")


def _unoptimised(elf: ElfFile, command_lines: list[list[str]]) -> str:
    """Returns the evidence that the library was compiled without optimisation, or "" if it is weak."""
    spilling, judged = machine_code.spilling_functions(elf)
    # Only some of a file's objects may have recorded their flags, so the machine code can overrule them either way.
    if command_lines and not any(map(build.optimises, command_lines)) and spilling >= 0.25 * judged:
        return "built with -O0" if "-O0" in command_lines[0] else "built with no -O option, which means -O0"
    if spilling and spilling >= 0.6 * judged:
        return (
            f"{spilling} of {judged} functions store their arguments to the stack and load them back, as -O0 code does"
        )
    return ""
