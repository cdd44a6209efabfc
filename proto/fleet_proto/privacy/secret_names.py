"""Tells a credential from a harmless setting, by its name and by what its value looks like."""

from __future__ import annotations

import functools
import re
import string

# Every name that can denote a secret contains one of these, so they serve as a fast first filter.
NAME_PARTS = r"key|token|secret|pass|pw|cred|auth|pat(?![a-z])|sig|cookie|hook|bearer|jwt|dsn|session"

# Words that always mean a credential, even at the end of a longer word, as in PGPASSWORD.
_CREDENTIAL = re.compile(
    r"(password|passwd|passphrase|passcode|secret|credential|authorization|webhook|sshpass|dbpass|keypass|storepass"
    r"|(api|access|secret|private|auth|account|license)(key|token))s?\d*$|^(pwd|creds|bearer|jwt|dsn)$"
    r"|^(pg|db|sql|mysql|mongo|redis|ldap|ftp|smtp|mail|proxy|admin|root|user)(pass|pwd|pw)\d*$"
)
# Words that also have harmless meanings: a sort key, a model's token, a compiler's pass.
_AMBIGUOUS = re.compile(r"(token|key|pass|pw|pat|auth|sig|signature|cookie|session|sessionid)\d*|keys")
# Names such as GHTOKEN. Since `monkey` matches too, these count as secret only with a random-looking value.
_RUN_TOGETHER = re.compile(r"([a-z]{2,})(token|key)\d*")
# Neighbouring words settle an ambiguous one: `api_key` is a credential, while `sort_key` and `key_size` are settings.
_BEFORE_CREDENTIAL = re.compile(
    r"api|access|secret|private|priv|auth|oauth|refresh|bearer|account|license|licence|signing|encryption|master"
    r"|client|service|subscription|security|db|database|admin|smtp|hf|github|gh|gitlab|wandb"
)
_BEFORE_SETTING = re.compile(
    r"max|min|num|n|per|total|first|last|next|new|start|end|stop|special|eos|bos|pad|unk|sep|cls|mask|image|prompt"
    r"|input|output|sort|group|groupby|join|merge|order|partition|shard|primary|foreign|cache|hash|lookup|dict|label"
    r"|text|metric|data|column|row|public|pub|rng|prng|random|forward|backward|single|multi|compiler|opt"
)
_AFTER_SETTING = re.compile(
    r"len|length|size|sizes|bits|bytes|count|limit|budget|max|min|dim|dims|heads|rate|ratio|rounds|iterations|cost"
    r"|file|path|dir|sock|type|dtype|kind|name|ids?|index|column|field|prefix|pattern|format|encoding|algorithm|algo"
    r"|hasher|method|mode|scheme|backend|provider|policy|cache|ttl|timeout|env|var|stdin|enabled|required|user|username"
    r"|used|manager|store"
)
_SWITCH = re.compile(r"no|use|ask|with|without|skip|enable|disable|require|is|has")

_NO_REAL_VALUE = re.compile(r"(?i)\W{0,3}|true|false|yes|no|on|off|none|null|nil|auto|0|1|\*+|<[^<>]*>|\[[A-Z]+\]")
_REFERENCE = re.compile(
    r"(\w+ )?(\$\{?[A-Za-z_]\w*\}?|\$\d|\$\{[^{}]*\}\}?|\$\(.*\)|`[^`]*`|%(\(\w+\))?s)|.*\{\{?\s*([a-zA-Z_][\w.]*"
    r"([\[(][^{}]*[\])])?)?\s*\}\}?"
)
# String literals that are code, not secrets: a letter, a byte, a constant's name, a fragment, a format or a regex.
_PIECE_OF_CODE = re.compile(r".|\\x\w\w|[A-Z]+(_[A-Z]+)+| .*|.* |.*(%s|<\w+>|\[(a-z|A-Z|0-9|\^)|\(\?[:=!P]).*")
_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]\d+)*([eE][-+]?\d\d?|[kKMG]i?B?)?")
_WORDS = re.compile(r"([A-Z]?[a-z]{1,14}|[A-Z]{1,10})([_.]([A-Z]?[a-z]{1,12}|[A-Z]{1,10}|\d{1,4}))*")
_FIVE_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]{5}")
_PATH = re.compile(r"(~|\.\.?|<\w+>|\$\{?\w+\}?|/([a-z][a-z0-9_.-]+|Users|Volumes))/[^\s=]*|/[a-z]{2,10}(:/\S*)?")
_LONG_RUN = re.compile(r"(?<!<secret:)[A-Za-z0-9]{12,}")
_SYLLABLE = re.compile(r"[A-Z]?[a-z]{2,}|[A-Z]{2,}(?![a-z])|\d+|.")


def is_number(value: str) -> bool:
    return bool(_NUMBER.fullmatch(value))


def is_path(value: str) -> bool:
    return bool(_PATH.fullmatch(value))


def is_ordinary(value: str) -> bool:
    """Returns whether a value is so short or so plain that harmless code or output could contain it by chance."""
    return len(value) < 8 or is_number(value) or bool(_WORDS.fullmatch(value) and not _FIVE_CONSONANTS.search(value))


def is_words(value: str) -> bool:
    """Returns whether a value consists of words and numbers, like "bert-base-uncased" or "resnet50/v2"."""
    runs = re.findall(r"[A-Za-z0-9]+", value)
    return all(is_ordinary(run.rstrip(string.digits) or run) and not re.search(r"\d[a-zA-Z]+\d", run) for run in runs)


def is_stand_in(value: str) -> bool:
    """Returns whether a value cannot itself be a secret: a boolean, a placeholder, or a reference such as $TOKEN."""
    return bool(_NO_REAL_VALUE.fullmatch(value) or _REFERENCE.fullmatch(value))


def looks_random(value: str) -> bool:
    """Returns whether a value contains a long run of letters and digits that spells no words."""

    def is_random(run: str) -> bool:
        if run.isdigit() or "012345" in run or "abcdef" in run.lower():
            return False
        if re.fullmatch(r"[0-9a-fA-F]+|[a-z]{20,}|[A-Z]{20,}", run):
            return True
        # Random text switches between cases and digits so often that its pieces average under 2.4 characters.
        return len(re.findall(r"\d+", run)) >= 3 or len(run) < 2.4 * len(_SYLLABLE.findall(run))

    return not is_path(value) and any(map(is_random, _LONG_RUN.findall(value)))


@functools.lru_cache(maxsize=4096)
def _meaning(name: str) -> tuple[str, str]:
    """Returns the name's secret-like word and its meaning: "credential", "setting" or "unsure". Both may be empty."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])|\d+", name)]
    matches = [index for index, word in enumerate(words) if _CREDENTIAL.search(word) or _AMBIGUOUS.fullmatch(word)]
    if name == "PWD":
        return "", ""
    if not matches:
        joined = _RUN_TOGETHER.fullmatch("".join(words[-1:]))
        return (joined[0], "setting") if joined and not _BEFORE_SETTING.fullmatch(joined[1]) else ("", "")
    word, before, after = words[matches[-1]], words[: matches[-1]], words[matches[-1] + 1 :]
    if _SWITCH.fullmatch(words[0]) or any(map(_AFTER_SETTING.fullmatch, after)):
        return word, "setting"
    if any(map(_CREDENTIAL.search, words)) or (before and _BEFORE_CREDENTIAL.fullmatch(before[-1])):
        return word, "credential"
    return word, "setting" if any(map(_BEFORE_SETTING.fullmatch, before)) else "unsure"


def is_credential_name(name: str) -> bool:
    return _meaning(name)[1] == "credential"


def is_secret(name: str, value: str, in_text: bool = False) -> bool:
    """Returns whether a named value is secret. `in_text` is stricter: code and logs are full of words like `key`."""
    word, meaning = _meaning(name)
    if not word or is_stand_in(value) or (in_text and _PIECE_OF_CODE.fullmatch(value)):
        return False
    if meaning == "credential":
        if "://" in value and "webhook" not in word and name.lower().endswith(("url", "uri", "endpoint")):
            return looks_random(value)
        return not is_path(value) or word.endswith(("password", "passwd", "pwd"))
    if meaning == "setting":
        # The keys of caches and dictionaries are often digests.
        return word != "key" and looks_random(value)
    if is_number(value) or is_path(value):
        # A number this long cannot be the id of a language model's token.
        return word == "token" and not in_text and value.isdigit() and len(value) >= 8
    if in_text:
        if word == "token":
            return looks_random(value) or (name != word and not is_ordinary(value) and " " not in value)
        return name != "key" and looks_random(value)
    if name.lstrip("-") in ("pass", "pw", "pat", "auth"):
        return True
    if name.isupper() or word == "token":
        return len(value) > 5 or not value.isalpha() or (name.isupper() and "_" in name)
    return not is_ordinary(value) and not re.fullmatch(r"[a-z]{1,12}([ ,:/-]+[a-z]{1,12})+", value)
