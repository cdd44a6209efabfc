"""The command group, and the one place where errors become messages and exit statuses."""

import contextlib
import gc
import os
import sys
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

import click

from fleet_cli import exits

# In the order of `fleet --help`. Each is the name of a module in commands/, and of the function in that module.
_MEASURING = "init", "models", "run", "explain", "bisect", "diff", "resume", "rerun"
_PAST_RUNS = "runs", "show", "logs", "compare", "history", "report", "export", "import_", "push", "pull"
_UPKEEP = "deploy", "hosts", "doctor", "gc", "undeploy", "completion"


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=[getattr(import_module(f"fleet_cli.commands.{name}"), name) for name in _MEASURING + _PAST_RUNS + _UPKEEP],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  fleet run spec.toml\n  fleet show last --hotspots\n  fleet explain last",
)
@click.version_option(package_name="fleet-bench", prog_name="fleet")
def fleet() -> None:
    """Find out why the same code is slower from that wheel, or on that machine.

    FLEET_HOME is the folder for all of fleet's state, and FLEET_SSH_CONFIG names another ssh configuration file.
    """


def main() -> None:
    # At the default threshold, garbage collection takes a fifth of the time of importing gRPC and asyncssh.
    gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        status = fleet.main(prog_name="fleet", standalone_mode=False) or exits.DONE
    except click.Abort:
        status = exits.INTERRUPTED
    except click.ClickException as error:
        error.show()
        status = exits.BAD_INPUT
        _print_json_error(error.format_message())
    except Exception as error:
        status = _report(error)
    _exit_at_once(status)


def _report(error: Exception) -> int:
    """Prints an error, and returns the exit status. Only a bug in fleet gets a traceback."""
    from fleet_cli.render.errors import error_text, print_error
    from fleet_coordinator.errors import DiskFull, RunStopped
    from fleet_proto.errors import DISK_FULL_ERRNOS, FleetError

    if isinstance(error, OSError) and error.strerror:
        kind = DiskFull if error.errno in DISK_FULL_ERRNOS else FleetError
        error = kind(f"{error.filename or 'fleet'}: {error.strerror}", "check the space and permissions of FLEET_HOME")
    if not isinstance(error, FleetError):
        import traceback

        traceback.print_exception(error)
        return exits.BUG
    # The output may be redirected to the disk that is full.
    with contextlib.suppress(OSError):
        print_error(error.problem)
        _print_json_error(error_text(error.problem), error.run if isinstance(error, RunStopped) else None)
    return exits.FAILED if isinstance(error, DiskFull | RunStopped) else exits.BAD_INPUT


def _print_json_error(message: str, stopped_run: str | None = None) -> None:
    """With --json, prints the error as a document, together with whatever a stopped run has stored."""
    if "--json" not in sys.argv[1:]:
        return
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.documents.run import run_document

    document = {"run": stopped_run} if stopped_run else {}
    if stopped_run:
        from fleet_coordinator.catalogue.loading import load_analysed
        from fleet_coordinator.store.store import open_store

        # The error may be that the store cannot be read.
        with contextlib.suppress(Exception), open_store() as store:
            document = run_document(load_analysed(store, stopped_run))
    print_document({**document, "error": message})


def _exit_at_once(status: int) -> NoReturn:
    """Exits without tearing down the interpreter, which takes a tenth of a second once gRPC is loaded."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)
