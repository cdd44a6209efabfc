"""The command group, and the one place where errors become messages and exit statuses."""

import contextlib
import gc
import os
import sys
from io import TextIOWrapper
from typing import NoReturn

import click

from fleet_cli import exits
from fleet_cli.commands.bisect import bisect
from fleet_cli.commands.compare import compare
from fleet_cli.commands.completion import completion
from fleet_cli.commands.deploy import deploy
from fleet_cli.commands.diff import diff
from fleet_cli.commands.doctor import doctor
from fleet_cli.commands.explain import explain
from fleet_cli.commands.export import export
from fleet_cli.commands.gc import gc as gc_command
from fleet_cli.commands.history import history
from fleet_cli.commands.hosts import hosts
from fleet_cli.commands.import_ import import_
from fleet_cli.commands.init import init
from fleet_cli.commands.logs import logs
from fleet_cli.commands.models import models
from fleet_cli.commands.report import report
from fleet_cli.commands.rerun import rerun
from fleet_cli.commands.resume import resume
from fleet_cli.commands.run import run
from fleet_cli.commands.runs import runs
from fleet_cli.commands.show import show
from fleet_cli.commands.undeploy import undeploy


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrder,
    commands=[
        init,
        models,
        run,
        explain,
        bisect,
        diff,
        resume,
        rerun,
        runs,
        show,
        logs,
        compare,
        history,
        report,
        export,
        import_,
        deploy,
        hosts,
        doctor,
        gc_command,
        undeploy,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  fleet run spec.toml\n  fleet show last --hotspots\n  fleet explain last",
)
@click.version_option(package_name="fleet-bench", prog_name="fleet")
def fleet() -> None:
    """Find out why the same code is slower from that wheel, or on that machine.

    FLEET_HOME moves all of fleet's state, and FLEET_SSH_CONFIG names another ssh configuration.
    """


def main() -> None:
    # At the default, collecting takes a fifth of the time that importing gRPC and asyncssh does.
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
    _leave(status)


def _report(error: Exception) -> int:
    """Prints an error that the user can act on, and returns the exit status. Any other is a bug, with a traceback."""
    import errno

    from fleet_cli.render.errors import error_text, print_error
    from fleet_coordinator.errors import DiskFull, RunStopped
    from fleet_proto.errors import FleetError

    if isinstance(error, OSError) and error.strerror:
        kind = DiskFull if error.errno in (errno.ENOSPC, errno.EDQUOT) else FleetError
        error = kind(f"{error.filename or 'fleet'}: {error.strerror}", "check the space and permissions of FLEET_HOME")
    if not isinstance(error, FleetError):
        import traceback

        traceback.print_exception(error)
        _leave(exits.BUG)
    # The output may go to the disk that is full.
    with contextlib.suppress(OSError):
        print_error(error.problem)
        _print_json_error(error_text(error.problem), error.run if isinstance(error, RunStopped) else None)
    return exits.FAILED if isinstance(error, DiskFull | RunStopped) else exits.BAD_INPUT


def _print_json_error(message: str, stopped_run: str | None = None) -> None:
    """A run that has stopped comes with all that the store has of it."""
    if "--json" not in sys.argv[1:]:
        return
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.documents.run import run_document

    document = {"run": stopped_run} if stopped_run else {}
    if stopped_run:
        from fleet_coordinator.catalogue.loading import load_analysed
        from fleet_coordinator.store.store import open_store

        # The store may be what is broken.
        with contextlib.suppress(Exception), open_store() as store:
            document = run_document(load_analysed(store, stopped_run))
    print_document({**document, "error": message})


def _leave(status: int) -> NoReturn:
    """Without tearing down the interpreter, which takes a tenth of a second once gRPC is loaded."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            continue
    os._exit(status)
