"""Recognises private keys and well-known services' tokens, with detect-secrets' patterns. No service is contacted."""

import functools
import re
from typing import Any

import webencodings

from fleet_proto.privacy.secret_names import looks_random
from fleet_proto.privacy.secrets import Secrets

_LONG_WORD = re.compile(r"[\w:/.+=-]{20,}", re.ASCII)
_DIGEST = re.compile(r"(?<![\w-])[0-9a-f]+(?![\w-])")
_KEY_HEADER = re.compile(r"^(?:-+ ?BEGIN .*PRIVATE|PuTTY-).*", re.MULTILINE)
# Private keys in DER (PKCS#1, PKCS#8, SEC 1, PKCS#12) start with a version number. Public keys do not.
_DER_KEY = re.compile(rb"\x30(?:([\x20-\x7f])|\x81(.)|\x82(..))(?=\x02\x01[\x00\x01\x03][\x02\x04\x30])", re.DOTALL)
_AGE_KEY = re.compile(r"^AGE-SECRET-KEY-1[0-9A-Z]{58}$", re.MULTILINE)
# The other detectors go by a value's name, which fleet does itself, or flag non-secrets such as IP addresses.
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
    """Returns whether the data is a private key file. Code or prose that only mentions a key's header is not."""
    text, _ = webencodings.decode(data, "utf-8")
    return _is_der_key(data) or _is_json_web_key(text) or bool(_AGE_KEY.search(text)) or _has_key_header(text)


def _is_der_key(data: bytes) -> bool:
    start = _DER_KEY.match(data)
    return bool(start and start.end() + int.from_bytes(b"".join(start.groups(b"")), "big") == len(data))


def _is_json_web_key(text: str) -> bool:
    """Returns whether the text is a JSON Web Key with a private part (`d`) or a symmetric key (`k`)."""
    return text.lstrip().startswith(("{", "[")) and '"kty"' in text and bool(re.search(r'"[dk]"\s*:\s*"', text))


def _has_key_header(text: str) -> bool:
    headers = _KEY_HEADER.findall(text) if text.lstrip().startswith(("----", "PuTTY", "Bag Attributes")) else []
    # detect-secrets knows neither encrypted PKCS#8 nor PuTTY's format 3, so map those to headers that it knows.
    headers = [header.replace("BEGIN ENCRYPTED", "BEGIN").replace("File-3", "File-2") for header in headers]
    return any(rule.search(header) for header in headers for rule in _rules("PrivateKeyDetector"))


def learn_tokens(text: str, secrets: Secrets) -> None:
    """Adds the text's service tokens to `secrets`. detect-secrets takes 0.2 s to import, so filter words first."""
    for word in set(_LONG_WORD.findall(text)):
        if not (looks_random(_DIGEST.sub("", word)) or re.search(r"[A-Z0-9]{20}", word)):
            continue
        for found in (found for rule in _rules(_DETECTORS) for found in rule.finditer(word)):
            start = found.end() - len(found[0].lstrip("=:"))
            # Within a longer run of letters, as in base64, the match is a coincidence.
            if not word[start - 1 : start].isalnum():
                # Some rules match only the start of a token.
                secrets.hide(word[start : found.end()] + re.split(r"[^\w-]", word[found.end() :])[0])
