"""Reads Python's frames from inside the measured process."""

import os
from typing import Any, Iterator

from ..messages import Frame

_PROBE = os.path.dirname(os.path.dirname(__file__)) + "/"
_STANDARD = os.path.dirname(os.__file__) + "/"


def outwards(frame: Any) -> Iterator[Any]:
    while frame:
        yield frame
        frame = frame.f_back


def described(frame: Any) -> Frame:
    """Names the function as py-spy does, which is with its class from Python 3.11 on."""
    code = frame.f_code
    return code.co_filename, getattr(code, "co_qualname", code.co_name), frame.f_lineno or 0


def is_machinery(frame: Any) -> bool:
    """Whether the frame is of the probe or of importlib."""
    return bool(frame.f_code.co_filename.startswith((_PROBE, "<frozen importlib", _STANDARD + "importlib/__init__")))


def is_standard(frame: Any) -> bool:
    file = frame.f_code.co_filename
    return is_machinery(frame) or (file.startswith((_STANDARD, "<frozen ")) and "-packages/" not in file)


def site_of(frame: Any) -> Frame:
    """Returns the innermost frame that is outside the standard library, or else the innermost."""
    return described(next((each for each in outwards(frame) if not is_standard(each)), frame))
