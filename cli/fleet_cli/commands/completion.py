import click
from click.shell_completion import get_completion_class

from fleet_cli import options


@click.command(
    epilog=options.examples(
        "fleet completion bash > ~/.local/share/bash-completion/completions/fleet",
        'eval "$(fleet completion zsh)"',
        "fleet completion fish > ~/.config/fish/completions/fleet.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, hosts and run ids."""
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "fleet", "_FLEET_COMPLETE").source())
