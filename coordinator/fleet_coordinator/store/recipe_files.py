"""The stored files that a recipe refers to."""

from fleet_proto.schema.agent_pb2 import File, Recipe


def files_of(recipe: Recipe) -> list[File]:
    """Returns every file that a host needs in its cache to run the recipe."""
    environment = recipe.environment
    python = [environment.python_archive] if environment.HasField("python_archive") else []
    swapped = [file for swap in environment.swaps for file in (swap.library, *swap.companions)]
    overlay = [environment.overlay.archive] if environment.HasField("overlay") else []
    archives = [part.archive for part in environment.parts if part.HasField("archive")]
    return [*python, *archives, *environment.wheels, *swapped, *overlay, *recipe.load.generator, *recipe.files]
