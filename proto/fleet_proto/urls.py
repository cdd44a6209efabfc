"""Converts between local paths and URLs, since an index or a wheel may be given as either."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from fleet_proto.privacy.secret_spans import with_escaped_login


def as_url(location: str, folder: Path) -> str:
    """Returns a URL for a location that is a URL, an absolute path, or a path relative to `folder`."""
    if "://" in location:
        return with_escaped_login(location)
    return (folder / os.path.expanduser(location)).absolute().as_uri()


def local_path(url: str) -> Path | None:
    """Returns the path in a file: URL, or None for any other URL."""
    parts = urlsplit(url)
    return Path(url2pathname(parts.path)) if parts.scheme == "file" else None
