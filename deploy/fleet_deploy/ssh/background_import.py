"""Imports asyncssh in the background. Half of that time goes to waiting for the compiler, as it seeks libraries."""

import asyncio
import functools
import importlib
import warnings
from concurrent.futures import Future, ThreadPoolExecutor


@functools.cache
def start_importing_asyncssh() -> Future[object]:
    # It warns of ciphers that cryptography has deprecated.
    warnings.filterwarnings("ignore", module="asyncssh")
    return ThreadPoolExecutor(1).submit(importlib.import_module, "asyncssh")


async def asyncssh_imported() -> None:
    await asyncio.shield(asyncio.wrap_future(start_importing_asyncssh()))
