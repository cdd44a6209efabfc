"""Words a benchmark's parameters so that its name fits on a line, and is the same in every process."""

import hashlib
import re
from collections import Counter
from typing import Iterable, List

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST = 1000


def steady(text: str) -> str:
    text = _ADDRESS.sub("", text)
    if len(text) > _LONGEST:
        # No part of it is kept, since a secret that is cut in two would escape its masking.
        return f"<{len(text)} characters, {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}>"
    lines = text.splitlines()
    return " ".join(line.strip() for line in lines) if lines[1:] else "".join(lines)


def told_apart(texts: Iterable[str]) -> List[str]:
    """Numbers the texts that are equal, as asv does."""
    texts = list(texts)
    counts, numbers, distinct = Counter(texts), dict.fromkeys(texts, 0), []
    for text in texts:
        distinct.append(f"{text} ({numbers[text]})" if counts[text] > 1 else text)
        numbers[text] += 1
    return distinct
