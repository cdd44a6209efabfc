from fleet_cli import options


@options.command("fleet models", "fleet init resnet50")
def models(as_json: bool) -> None:
    """List the built-in models, with their params.

    The models have random weights, so a host downloads nothing for them.
    """
    from fleet_cli.outputs import print_result
    from fleet_cli.render.catalogue.models import models_document, models_lines

    print_result(as_json, models_document, models_lines)
