import click

from fleet_cli.options import examples, json_option


@click.command(epilog=examples("fleet models", "fleet init resnet50"))
@json_option
def models(as_json: bool) -> None:
    """List the built-in models, with their params.

    All have random weights, and download nothing on a host.
    """
    from fleet_cli.render.catalogue.models import models_document, models_lines
    from fleet_cli.render.documents.encoding import print_document
    from fleet_cli.render.text import print_lines

    if as_json:
        print_document(models_document())
    else:
        print_lines(models_lines())
