"""Reaches a machine through any command that gives stdin and stdout there, such as `srun` or `kubectl exec -i`."""

from collections.abc import Callable

from fleet_deploy.shell import Shell, ShellEnded
from fleet_proto.errors import FleetError

# By default srun buffers small messages indefinitely. The login's variables may also make it label or redirect them.
_PLAIN_STDIO = "SLURM_UNBUFFEREDIO=1; export SLURM_UNBUFFEREDIO; unset SLURM_LABELIO SLURM_STDINMODE SLURM_STDOUTMODE"


async def enter_via(shell: Shell, command: str, report: Callable[[str], None]) -> None:
    """Moves the shell to the machine that `command` reaches. If a scheduler queues the job, waits until it starts."""
    name = command.split()[0]

    def report_stderr(line: str) -> None:
        report(f"queued: {line}" if "queued" in line else line)

    report(f"waiting for {name}")
    shell.on_error_line = report_stderr
    try:
        await shell.enter_nested_shell(f"{_PLAIN_STDIO}; {command} sh")
        await shell.handshake(None)
    except ShellEnded as error:
        raise FleetError(
            f"the job was refused: `{command}` ended without giving a shell",
            f"check that `echo hostname | {command} sh` works, and correct it with `fleet deploy --via`",
            error.last_lines,
        ) from None
    finally:
        shell.on_error_line = None
