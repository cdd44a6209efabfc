"""Locates secrets in URLs, shell lines and free text. A span is a secret's start and end offset."""

from __future__ import annotations

import re
from typing import Callable, Iterator, Tuple
from urllib.parse import quote, unquote

from fleet_proto.privacy import secret_names
from fleet_proto.privacy.secret_names import is_number, is_ordinary, is_secret, is_stand_in, is_words, looks_random

Span = Tuple[int, int]
PLACEHOLDER = re.compile(r"<secret:[0-9a-f]{12}>")

# A URL's query may contain further URLs. The length limits keep the search's time linear.
_UP_TO_SCHEME = r"(?:[^\s\"'`:]|:(?!//)){1,4000}"
_AFTER_SCHEME = re.compile(rf"://(?=({_UP_TO_SCHEME}(?:://{_UP_TO_SCHEME}){{0,2}}))")
_ONE_URL = re.compile(r"(?:[\w.-]+ ?@ ?)?[\w+.-]+://([^\s/:@]*:[^\n]*@[\w.-]+(?::\d+)?(?:/\S*)?)")
_SERVER = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[0-9a-fA-F:]+\]|[\w-]+(?=:\d))(?::\d+)?"
# Matches a server's name, but not the revision after the `@` in `repository.git@v1.2`.
_SERVER_NOT_REVISION = rf"(?:{_SERVER}:\d+|[\w-]+:\d+|(?:[\w-]+\.)+[a-z]{{2,}}|(?:\d+\.){{3}}\d+)"
_QUERY = re.compile(r"[^?#]*\?([^#<>\\]*[^#<>\\.,:;)\]}])")
_HEX_FOLDER = re.compile(r"(?i)(?<=/)(?:[0-9a-f]{20,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?![^/])")
_DIGEST_LENGTHS = (40, 64)

# One shell word, with its quotes and escapes.
_WORD = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\([^()]*\)|[^\s;&|()'"\\])+"""
_ASSIGNMENT = re.compile(rf"(?<!\w)(\w[\w-]*)=(?=({_WORD}))")
_OPTION = re.compile(rf"(?<![^\s'\"])(--?[A-Za-z][\w.-]*)[ \t]+(?=({_WORD}))")
# Commands that take a password in an option whose name does not say so, such as `mysql -p`.
_SHORT_OPTION = re.compile(
    r"\b(?:sshpass +-p *|redis-cli\b[^\n;|&]* -a +|(?:mysql\w*|mariadb)\b[^\n;|&]* -p|login\b[^\n;|&]* -p +"
    rf"|(?:huggingface-cli|wandb) +login +(?!-))({_WORD})"
)
_USER_AND_PASSWORD = re.compile(r"""(?<!\S)(?:-u|--user|--proxy-user)[ =]['"]?[\w.@-]+:([^\s'"]+)""")
# A connection string or a proxy without a scheme: `ada:X@tcp(db)/sales`, `ada:X@proxy:3128`, `ada/X@db:1521/sales`.
_BARE_LOGIN = re.compile(
    r"""(?<![^\s"'=])[\w.-]{1,64}[:/](?!/)([^\s"']{1,200}?)@(?:tcp\(|unix\(|(?://)?[\w.-]+:\d{2,5}(?![\w:.-]))"""
)
_AUTHORIZATION = re.compile(r"(?:Bearer|(?<=: )(?:Basic|[Tt]oken|bearer)) +([\w.~+/=-]{8,})")
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:\s|\\n)+([^\"']+?)(?:\s|\\n)*(?:-----END |\Z)"
)
# The usual form of an API token: a short prefix, and then random letters of both cases.
_PREFIXED_TOKEN = re.compile(r"(?<![\w+/-])(?:[a-z]{2,8}[_-](?:[a-z0-9]{2,8}[_-])?|AIza)[\w-]{28,}(?![\w+/=-])", re.A)

# A secret-like name, then a separator (`=`, `:`, `=>`, or the comma of a call), then a quoted or a bare value.
_NAMED = re.compile(
    rf"""(?i:{secret_names.NAME_PARTS})[\w.-]{{0,60}}
    (?=(?P<sign>["']?\]?(?:[ \t]*:[ \t]*str)?[ \t]*(?::=|=>|=(?!=)|:(?!:))|["'],
    (?:[^()\n]*?\bdefault=)?)[ \t]*(?:[bru]?(?P<quote>["'])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\\n]){{1,4000}})(?P=quote)
    |(?P<bare>[^\s"'`,;&]{{1,4000}})))""",
    re.VERBOSE,
)
_NAME_START = re.compile(r"[\w.-]*\Z")
_TAKES_DEFAULT = re.compile(r"""(?:setdefault|getenv|putenv|environ\.get)\(["']\Z""")
_END_OF_ENTRY = re.compile(r"[ \t]*(?:$|[#;&\"'])|[ \t]+\w+=", re.MULTILINE)


def login_length(address: str) -> int:
    """Returns the length of the `user:password` at the start of the text after `://`, or 0 if there is none.

    urllib cannot do this, because people leave characters such as `/`, `#` and `@` unescaped in passwords.
    """
    authority = re.split(r"[/?#]", address, maxsplit=1)[0]
    if "@" not in address or re.fullmatch(_SERVER if "." in authority else r"(localhost|\[.*\])?(:\d+)?", authority):
        return 0
    with_path = [found.start() for found in re.finditer(rf"(?<!/)@(?:{_SERVER}/|{_SERVER_NOT_REVISION}$)", address)]
    if re.fullmatch(r"[\w+=-]*(:\d+)?", authority):
        # This could be `host:port` as well as `user:password`. It is a login only if `@server` follows.
        return with_path[-1] if with_path and "://" not in address[: with_path[-1]] else 0
    if re.fullmatch(rf".*@{_SERVER}", authority):
        return authority.rindex("@")
    if ":" not in authority and "@" not in authority:
        return 0
    servers = [found.start() for found in re.finditer(rf"(?<!/)@{_SERVER}(?![\w.-])", address)]
    return (with_path or servers or [authority.rindex("@") if "@" in authority else address.rindex("@")])[-1]


def without_login(address: str) -> str:
    """Returns the text after `://` without its `user:password@`."""
    length = login_length(address)
    return address[length + 1 :] if length else address


def escaped_login(login: str) -> str:
    """Percent-encodes `user:password`, and keeps the escapes that it already has."""
    return re.sub(r"%(?![0-9A-Fa-f]{2})|[^\w%:.~!$&'()*+,;=-]", lambda found: quote(found[0], safe=""), login)


def with_escaped_login(url: str) -> str:
    """Percent-encodes a URL's login. Otherwise a `/` in the password would make part of it pass for the host."""
    scheme, separator, address = url.partition("://")
    length = login_length(address)
    return f"{scheme}{separator}{escaped_login(address[:length])}{address[length:]}"


def query_secrets(query: str, in_code: bool) -> list[str]:
    """Returns a URL query's secret values: those with a secret name and, outside code, all that are not plain."""
    found = []
    for name, _, value in (entry.partition("=") for entry in query.split("&")):
        text = unquote(value or name)
        is_plain = is_words(text) and not re.search(r"(?i)sig(nature)?$|^(key|code|token)$", name)
        if is_secret(name, text, in_code) or not (in_code or is_plain or is_stand_in(text)):
            found.append(value or name)
    return found


def _is_secret_login(login: str, in_code: bool) -> bool:
    user, _, password = login.partition(":")
    is_template = re.search(r"[<\[\\]", user)
    if is_template or is_stand_in(password or user):
        return False
    return bool(password) or not (in_code and is_ordinary(user))


def in_urls(text: str, in_code: bool = False) -> Iterator[tuple[str, Span]]:
    """Yields the kind ("login", "query" or "folder") and the span of each secret part of the URLs in the text."""
    whole = _ONE_URL.fullmatch(text) if len(text) < 1000 else None
    for found in [whole] if whole else _AFTER_SCHEME.finditer(text):
        start, address = found.start(1), found[1]
        length = login_length(address)
        is_ssh_user = text.endswith("ssh://", 0, start) and ":" not in address[:length]
        if length and not is_ssh_user and _is_secret_login(address[:length], in_code):
            yield "login", (start, start + length)
        query = _QUERY.match(address, length)
        if query and query_secrets(query[1], in_code):
            yield "query", (start + query.start(1), start + query.end(1))
        path = re.split(r"[?#]", address[length:], maxsplit=1)[0]
        # A conda channel's token may be short. On a forum, /t/ starts a topic, whose title is followed by a number.
        short = None if in_code else re.match(r"[^/]+(?:/conda|/api|/repo)?/t/([\w-]{1,15})/[A-Za-z]", path)
        if short:
            yield "folder", (start + length + short.start(1), start + length + short.end(1))
        for part in re.finditer(r"(?<=[/:])[\w-]{16,}(?![^/])", "" if in_code or address.startswith("/") else path):
            is_in_hook = "hook" in path[: part.start()] and not is_words(part[0])
            if is_mixed_and_random(part[0]) or is_in_hook or path.endswith("/t/", 0, part.start()):
                yield "folder", (start + length + part.start(), start + length + part.end())


def endpoint_tokens(text: str) -> Iterator[str]:
    """Yields the hex tokens and UUIDs in URLs' paths, except commit hashes and those in the path of a file."""
    for address in _AFTER_SCHEME.findall(text):
        path = re.split(r"[?#]", address[login_length(address) :], maxsplit=1)[0]
        if not address.startswith("/") and not re.search(r"\.\w+$", path):
            yield from (token for token in _HEX_FOLDER.findall(path) if len(token) not in _DIGEST_LENGTHS)


def is_mixed_and_random(word: str) -> bool:
    """Returns whether a word looks random and mixes both cases. Digests, which are not secret, have one case."""
    runs = re.findall(r"[A-Za-z0-9]+", word)
    return any(run not in (run.lower(), run.upper()) and looks_random(run) for run in runs)


def _unquoted(word: str) -> str:
    return word[1:-1] if word[:1] == word[-1:] and word.startswith(("'", '"')) else word


def is_option_with_secret(option: str, value: str) -> bool:
    is_next_option = re.match(r"--?[a-z][a-z_-]*(=|$)", value)
    return bool(re.fullmatch(r"--?[A-Za-z][\w.-]*", option)) and not is_next_option and is_secret(option, value)


def assigned_words(text: str) -> list[str]:
    return [word for _, word in _ASSIGNMENT.findall(text)]


def in_shell(text: str) -> Iterator[Span]:
    """Yields the spans of the secrets in a shell line. Each covers a whole shell word, with its quotes."""
    for found in _ASSIGNMENT.finditer(text):
        if is_secret(found[1], _unquoted(found[2])):
            yield found.span(2)
    for found in _OPTION.finditer(text):
        if is_option_with_secret(found[1], _unquoted(found[2])):
            yield found.span(2)
    yield from _of_known_programs(text)


def _of_known_programs(text: str) -> Iterator[Span]:
    for found in (*_SHORT_OPTION.finditer(text), *_USER_AND_PASSWORD.finditer(text)):
        if not (is_stand_in(_unquoted(found[1])) or is_number(found[1])):
            yield found.span(1)


def private_keys(text: str) -> Iterator[Span]:
    return (found.span(1) for found in _PRIVATE_KEY.finditer(text) if looks_random(found[1]))


def by_form(text: str) -> Iterator[Span]:
    """Yields the spans of secrets that their form alone gives away: private keys, tokens, headers and logins."""
    yield from private_keys(text)
    yield from (found.span(1) for found in _AUTHORIZATION.finditer(text) if not is_ordinary(found[1]))
    yield from (found.span() for found in _PREFIXED_TOKEN.finditer(text) if is_mixed_and_random(found[0]))
    for found in _BARE_LOGIN.finditer(text) if "@" in text else ():
        if "://" not in found[1] and not is_stand_in(found[1]):
            yield found.span(1)


def in_text(text: str, is_source: bool, is_known: Callable[[str], bool]) -> Iterator[Span]:
    """Yields the spans of values that are assigned to a secret's name in code, configuration files or logs."""
    for found in _NAMED.finditer(text):
        before = text[max(0, found.start() - 80) : found.start()]
        if before.endswith("<") and PLACEHOLDER.match(text, found.start() - 1):
            continue
        prefix = "".join(_NAME_START.findall(before))
        name, kind = (prefix + found[0]).rpartition(".")[2], "bare" if found["bare"] else "quoted"
        value = found[kind]
        if "," in found["sign"]:
            is_pair = name.startswith("--") or _TAKES_DEFAULT.search(before[: len(before) - len(prefix)])
            if not is_pair or kind == "bare" or re.fullmatch(r"--?[a-z][\w-]*", value):
                continue
        if kind == "bare":
            if is_source or len(value) > 3999:
                # In source code an unquoted value is usually an expression, but it may be inside a longer string.
                is_value = looks_random(value) and not re.search(r"[(\[]|^[a-z_]+\.", value)
            elif is_ordinary(value):
                is_value = "." not in value and value != name and bool(_END_OF_ENTRY.match(text, found.end(kind)))
            else:
                is_value = not re.match(r"[a-z_][\w.]*[(\[]|[({\[]|[a-z_.]+[)\]}:]+$", value)
            if not is_value:
                continue
        if not PLACEHOLDER.search(value) and is_secret(name, value, in_text=not is_known(value)):
            yield found.span(kind)
    for found in _OPTION.finditer(text) if "--" in text else ():
        value = found[2].strip("'\"")
        is_credential = is_known(value) or (re.fullmatch(r"[\w+/=-]+", value) and not is_words(value))
        if is_credential and is_option_with_secret(found[1], value):
            start = text.index(value, found.start(2))
            yield start, start + len(value)
