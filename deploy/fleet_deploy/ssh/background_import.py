"""Imports asyncssh in a thread. Half of its import time is spent waiting for a compiler, run to locate libraries."""

import asyncio
import functools
import importlib
import warnings
from concurrent.futures import Future, ThreadPoolExecutor


@functools.cache
def start_importing_asyncssh() -> Future[object]:
    # asyncssh triggers warnings about ciphers that the `cryptography` package has deprecated.
    warnings.filterwarnings("ignore", module="asyncssh")
    return ThreadPoolExecutor(1).submit(importlib.import_module, "asyncssh")


async def asyncssh_imported() -> None:
    await asyncio.shield(asyncio.wrap_future(start_importing_asyncssh()))
