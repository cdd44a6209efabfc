"""Reads the user's package indexes from uv's configuration, and then from pip's, which uv itself ignores."""

import configparser
import functools
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import tomli

from fleet_proto.errors import FleetError
from fleet_proto.privacy.secret_spans import with_escaped_login
from fleet_proto.urls import as_url, local_path

_TRUE = ("1", "true", "yes", "on")


@dataclass(frozen=True)
class Indexes:
    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    # Like pip, take the best version from all indexes. uv's default stops at the first index that has the package.
    strategy: str = "unsafe-best-match"
    # Settings for TLS, proxies and keyrings, as environment variables for uv.
    connection: dict[str, str] = field(default_factory=dict)
    # Every `[[index]]` of uv's configuration, with its credentials, whether or not a cell uses it.
    declared: tuple[str, ...] = field(default=(), repr=False)
    # The declared indexes that have `authenticate = "always"`.
    always_authenticated: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_offline(self) -> bool:
        return os.environ.get("UV_OFFLINE", self.connection.get("UV_OFFLINE", "")).lower() in _TRUE

    @property
    def urls(self) -> list[str]:
        return [url for url in (self.index_url, *self.extra_index_urls, *self.find_links) if url]


def with_userinfo(url: str, userinfo: str) -> str:
    """Returns the URL with its `user:password` part replaced by `userinfo`, or removed if `userinfo` is empty."""
    return re.sub(r"(?<=://)([^/?#]*@)?", lambda _: f"{userinfo}@" if userinfo else "", url, count=1)


@functools.cache
def configured_indexes() -> Indexes:
    uv, pip = _uv_settings(), _pip_settings()

    def from_pip(key: str) -> tuple[str, ...]:
        urls = (as_url(location, Path.cwd()) for location in pip.get(key, "").split())
        # pip skips a folder that does not exist, whereas uv would fail.
        return tuple(url for url in urls if (path := local_path(url)) is None or path.exists())

    # uv can only call the `keyring` command, which reads the same stores as the `keyring` module that pip imports.
    pip_keyring = "subprocess" if pip.get("keyring-provider", "disabled") != "disabled" else ""
    connection = {
        "SSL_CERT_FILE": os.environ.get("SSL_CERT_FILE") or pip.get("cert", ""),
        "SSL_CLIENT_CERT": os.environ.get("SSL_CLIENT_CERT") or os.path.expanduser(pip.get("client-cert", "")),
        "UV_INSECURE_HOST": " ".join(uv.get("allow-insecure-host") or pip.get("trusted-host", "").split()),
        "UV_NATIVE_TLS": "1" if uv.get("native-tls") else "",
        "UV_SYSTEM_CERTS": "1" if uv.get("system-certs") else "",
        "UV_KEYRING_PROVIDER": uv.get("keyring-provider", pip_keyring),
        "UV_PREVIEW_FEATURES": "native-auth" if _uses_system_keychain(uv) else "",
        "UV_OFFLINE": "1" if uv.get("offline") else "",
        "HTTPS_PROXY": with_escaped_login(pip.get("proxy", "")),
        "HTTP_PROXY": with_escaped_login(pip.get("proxy", "")),
    }
    return Indexes(
        index_url=uv.get("index-url") or next(iter(from_pip("index-url")), ""),
        extra_index_urls=tuple(uv.get("extra-index-url") or from_pip("extra-index-url")),
        find_links=tuple(uv.get("find-links") or from_pip("find-links")),
        no_index=bool(uv.get("no-index")) or (pip.get("no-index", "").lower() in _TRUE and not uv.get("index-url")),
        strategy=uv.get("index-strategy") or ("first-index" if uv.get("extra-index-url") else Indexes.strategy),
        connection={name: value for name, value in connection.items() if value},
        declared=tuple(uv.get("declared", ())),
        always_authenticated=tuple(uv.get("always-authenticated", ())),
    )


def _uses_system_keychain(uv: dict[str, Any]) -> bool:
    """Returns whether `uv auth login` uses the system's keychain. No other preview feature of uv is passed on."""
    features = f"{os.environ.get('UV_PREVIEW_FEATURES', '')} {uv.get('preview-features', '')}"
    return "native-auth" in features or os.environ.get("UV_PREVIEW", str(uv.get("preview"))).lower() in _TRUE


def _config_folders() -> list[Path]:
    """Returns the XDG configuration folders, from the lowest priority (the system's) to the highest (the user's)."""
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*map(Path, reversed(system)), Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")]


def _uv_settings() -> dict[str, Any]:
    files = [folder / "uv" / "uv.toml" for folder in (Path("/etc"), *_config_folders())]
    if os.environ.get("UV_CONFIG_FILE"):
        files = [Path(os.environ["UV_CONFIG_FILE"])]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in _TRUE:
        files = []
    settings: dict[str, Any] = {}
    for file in filter(Path.is_file, files):
        try:
            document = tomli.loads(file.read_text())
            _add_uv_layer(settings, {**document, **document.get("pip", {})}, file.parent)
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise FleetError(f"cannot read uv's configuration {file}: {error}", "repair that file") from None

    variables = os.environ
    indexes = [_named_index(entry) for entry in variables.get("UV_INDEX", "").split()]
    if default := variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL"):
        indexes.append({**_named_index(default), "default": True})
    layer = {
        "index": indexes,
        "extra-index-url": variables.get("UV_EXTRA_INDEX_URL", "").split(),
        "find-links": [link for link in variables.get("UV_FIND_LINKS", "").split(",") if link],
        "index-strategy": variables.get("UV_INDEX_STRATEGY"),
    }
    _add_uv_layer(settings, {key: value for key, value in layer.items() if value}, Path.cwd())
    return settings


def _named_index(entry: str) -> dict[str, Any]:
    """Parses `URL` or `NAME=URL`."""
    named = re.fullmatch(r"([\w.-]+)=(.*)", entry)
    return {"name": named[1], "url": named[2]} if named else {"url": entry}


def _add_uv_layer(settings: dict[str, Any], layer: dict[str, Any], folder: Path) -> None:
    """Merges `layer` into `settings` as uv does: its lists are prepended, and its other settings replace old ones."""
    lists = {key: [as_url(url, folder) for url in layer.pop(key, [])] for key in ("extra-index-url", "find-links")}
    lists |= {"declared": [], "always-authenticated": []}
    for index in reversed(layer.pop("index", [])):
        url = _with_named_credentials(as_url(index["url"], folder), index.get("name", ""))
        lists["declared"].insert(0, url)
        if index.get("authenticate") == "always":
            lists["always-authenticated"].insert(0, url)
        if index.get("default"):
            layer["index-url"] = url
        elif not index.get("explicit"):
            lists["find-links" if index.get("format") == "flat" else "extra-index-url"].insert(0, url)
    if "index-url" in layer:
        layer["index-url"] = as_url(layer["index-url"], folder)
    settings.update(layer)
    settings.update({key: urls + settings.get(key, []) for key, urls in lists.items()})


def _with_named_credentials(url: str, name: str) -> str:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name).upper()
    user, password = (quote(os.environ.get(f"{prefix}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    if not (name and (user or password)):
        return url
    user = user or urlsplit(url).username or ""
    return with_userinfo(url, f"{user}:{password}" if password else user)


def _pip_settings() -> dict[str, str]:
    *system, user = (folder / "pip" / "pip.conf" for folder in _config_folders())
    own = [Path.home() / ".pip/pip.conf", Path.home() / "Library/Application Support/pip/pip.conf", user]
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    files = [*system, Path("/etc/pip.conf"), *([] if os.path.exists(chosen) else own), Path(sys.prefix, "pip.conf")]
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read([] if chosen == os.devnull else [*files, chosen])
    except (configparser.Error, UnicodeError) as error:
        raise FleetError(f"cannot read pip's configuration: {str(error).splitlines()[0]}", "repair it") from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value for key, value in pairs}
