"""The tokens of particular services, by the rules of detect-secrets. Nothing is ever checked with the service."""

import functools
import re
from typing import Any

import webencodings

from fleet_proto.privacy.secret_names import looks_random
from fleet_proto.privacy.secrets import Secrets

_LONG_WORD = re.compile(r"[\w:/.+=-]{20,}", re.ASCII)
_DIGEST = re.compile(r"(?<![\w-])[0-9a-f]+(?![\w-])")
_KEY_HEADER = re.compile(r"^(?:-+ ?BEGIN .*PRIVATE|PuTTY-).*", re.MULTILINE)
# PKCS#1, PKCS#8, SEC 1 and PKCS#12 each start with a version. A certificate or a public key does not.
_DER_KEY = re.compile(rb"\x30(?:([\x20-\x7f])|\x81(.)|\x82(..))(?=\x02\x01[\x00\x01\x03][\x02\x04\x30])", re.DOTALL)
_AGE_KEY = re.compile(r"^AGE-SECRET-KEY-1[0-9A-Z]{58}$", re.MULTILINE)
# The others either go by a value's name, as fleet does itself, or find what is no secret, such as IP addresses.
_DETECTORS = (
    "ArtifactoryDetector AWSKeyDetector AzureStorageKeyDetector DiscordBotTokenDetector GitHubTokenDetector "
    "GitLabTokenDetector JwtTokenDetector MailchimpDetector NpmDetector OpenAIDetector PypiTokenDetector "
    "SendGridDetector SlackDetector SquareOAuthDetector StripeDetector TelegramBotTokenDetector TwilioKeyDetector"
)


@functools.cache
def _rules(detectors: str) -> list[re.Pattern[str]]:
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    known: dict[str, Any] = get_mapping_from_secret_type_to_class()
    return [rule for each in known.values() if each.__name__ in detectors.split() for rule in each.denylist]


def is_private_key(data: bytes) -> bool:
    """Whether the data is a key's file. Code or prose that only mentions a key's header is not."""
    text, _ = webencodings.decode(data, "utf-8")
    return _is_der_key(data) or _is_json_web_key(text) or bool(_AGE_KEY.search(text)) or _has_key_header(text)


def _is_der_key(data: bytes) -> bool:
    start = _DER_KEY.match(data)
    return bool(start and start.end() + int.from_bytes(b"".join(start.groups(b"")), "big") == len(data))


def _is_json_web_key(text: str) -> bool:
    """`d` is the private part of a pair, and `k` a shared key."""
    return text.lstrip().startswith(("{", "[")) and '"kty"' in text and bool(re.search(r'"[dk]"\s*:\s*"', text))


def _has_key_header(text: str) -> bool:
    headers = _KEY_HEADER.findall(text) if text.lstrip().startswith(("----", "PuTTY", "Bag Attributes")) else []
    # The rules lack PKCS#8 with a passphrase, and PuTTY's third format.
    headers = [header.replace("BEGIN ENCRYPTED", "BEGIN").replace("File-3", "File-2") for header in headers]
    return any(rule.search(header) for header in headers for rule in _rules("PrivateKeyDetector"))


def learn_tokens(text: str, secrets: Secrets) -> None:
    """The rules take a fifth of a second to import, so they are asked only about words that could be tokens."""
    for word in set(_LONG_WORD.findall(text)):
        if not (looks_random(_DIGEST.sub("", word)) or re.search(r"[A-Z0-9]{20}", word)):
            continue
        for found in (found for rule in _rules(_DETECTORS) for found in rule.finditer(word)):
            start = found.end() - len(found[0].lstrip("=:"))
            # Within a longer run of letters, as in base64, the match is a coincidence.
            if not word[start - 1 : start].isalnum():
                # Some rules match only the start of a token.
                secrets.hide(word[start : found.end()] + re.split(r"[^\w-]", word[found.end() :])[0])
