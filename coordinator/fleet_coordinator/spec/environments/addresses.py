"""Takes logins and channel tokens out of the URLs that are shown to people."""

import contextlib
import re
from collections.abc import Iterator
from secrets import token_hex

from fleet_coordinator.errors import InputError
from fleet_proto.privacy.secret_spans import without_login
from fleet_proto.privacy.secrets import Secrets


def public_urls(text: str) -> str:
    """Drops the login, the channel token and the query of each URL, none of which says what is installed."""

    def public(found: re.Match[str]) -> str:
        return re.sub(r"\?[^#]*", "", without_login(found[0]))

    # A local folder may be called `t`, so only the first folder after a server's name counts, or one after `conda`.
    return re.sub(
        r"(\w\.[a-z]+|:\d+|//[\w.-]+|/conda|/api|/repo)/t/[^/\s]+", r"\1", re.sub(r"(?<=://)[^\s`]+", public, text)
    )


def without_secrets(text: str) -> str:
    return Secrets(token_hex()).mask(public_urls(text))


@contextlib.contextmanager
def errors_without_secrets() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        texts = without_secrets(error.message), without_secrets(error.hint)
        raise type(error)(*texts, map(without_secrets, error.last_lines)) from None
