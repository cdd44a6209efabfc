"""The salt and the secrets that an agent needs in order to mask what it reports."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fleet_coordinator.home import Home
from fleet_coordinator.privacy.files import learn_shipped
from fleet_coordinator.privacy.message_fields import texts_in
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.agent_pb2 import File, Recipe

_SALT_FILE = "host-salt"


def host_salt(home: Home) -> str:
    """Returns the salt for hosts' private variables. It is not in the store, so no record can confirm a guess."""
    path = home.folder / _SALT_FILE
    with contextlib.suppress(OSError, UnicodeDecodeError):
        if salt := path.read_text().strip():
            return salt
    salt = os.urandom(32).hex()
    # If the salt cannot be saved, the only loss is that this run's private variables cannot be compared with others'.
    with contextlib.suppress(OSError):
        with tempfile.NamedTemporaryFile("w", dir=home.folder, prefix=f"{_SALT_FILE}-", delete=False) as file:
            file.write(salt)
        os.replace(file.name, path)
    return salt


def secrets_for_agent(recipes: Sequence[Recipe], secrets: Secrets, folder: Path, salt: str) -> dict[str, str]:
    """Returns the search terms of only the secrets that the trials receive anyway, so not an index's password."""
    found: dict[str, str] = {}
    given = []
    for recipe in recipes:
        found |= _in_files(tuple((file.path, file.sha256, file.size) for file in recipe.files), folder, salt)
        given += [*recipe.env.values(), *recipe.wrap, *recipe.environment.setup.lines]
        given += [*texts_in(recipe.workload), *texts_in(recipe.program)]
        given += [*texts_in(recipe.server), recipe.load.path, *recipe.load.headers.values()]
        given += [str(entry.value.integer) for entry in recipe.workload.params.entries]
    return found | secrets.search_terms_for("\n".join(given))


@functools.lru_cache(maxsize=64)
def _in_files(files: tuple[tuple[str, str, int], ...], folder: Path, salt: str) -> dict[str, str]:
    secrets = Secrets(salt)
    learn_shipped((File(path=path, sha256=sha256, size=size) for path, sha256, size in files), folder, secrets)
    return secrets.search_terms
