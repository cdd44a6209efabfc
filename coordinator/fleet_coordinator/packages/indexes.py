"""The indexes that a cell searches: those that its settings name, and otherwise the user's own."""

import dataclasses
from typing import Any

from fleet_deploy.indexes.configuration import Indexes, configured_indexes


def spec_indexes(
    index_url: str | None, extra_index_urls: list[str] | None, find_links: list[str] | None, sources: dict[str, str]
) -> Indexes:
    """Each setting that the spec leaves out is the user's own."""
    indexes = configured_indexes()
    if index_url is not None:
        indexes = dataclasses.replace(indexes, index_url=index_url)
    if extra_index_urls is not None:
        indexes = dataclasses.replace(indexes, extra_index_urls=tuple(extra_index_urls), strategy=Indexes.strategy)
    if find_links is not None:
        indexes = dataclasses.replace(indexes, find_links=tuple(find_links))
    return dataclasses.replace(indexes, no_index=False) if index_url or extra_index_urls or sources else indexes


def stored_indexes(settings: dict[str, Any]) -> Indexes:
    """From a stored cell's settings."""
    own = settings.get("index_url"), settings.get("extra_index_urls"), settings.get("find_links")
    return spec_indexes(*own, settings.get("sources", {}))


def cell_indexes(settings: dict[str, Any]) -> list[str]:
    """The addresses of all indexes of a stored cell."""
    return [*stored_indexes(settings).urls, *settings.get("sources", {}).values()]
