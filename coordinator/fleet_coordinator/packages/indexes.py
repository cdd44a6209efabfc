"""The indexes that a cell searches."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from fleet_deploy.indexes.configuration import Indexes, configured_indexes
from fleet_proto.privacy.secrets import Secrets
from fleet_proto.schema.records_pb2 import Cell
from fleet_proto.values import from_table, map_texts

INDEX_KEYS = ("index_url", "extra_index_urls", "find_links", "sources")


@dataclass(frozen=True)
class CellIndexes:
    general: Indexes
    # The spec's `sources`: for some projects, the URL of the only index that they may come from.
    by_project: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """The user's uv or pip configuration fills in each index setting that is absent or None."""
        index_url, extra_index_urls, find_links, by_project = map(settings.get, INDEX_KEYS)
        general = configured_indexes()
        if index_url is not None:
            general = replace(general, index_url=index_url)
        if extra_index_urls is not None:
            general = replace(general, extra_index_urls=tuple(extra_index_urls), strategy=Indexes.strategy)
        if find_links is not None:
            general = replace(general, find_links=tuple(find_links))
        if index_url or extra_index_urls or by_project:
            general = replace(general, no_index=False)
        return cls(general, by_project or {})

    @classmethod
    def of_cell(cls, cell: Cell, secrets: Secrets) -> Self:
        """Returns a stored cell's indexes, with their credentials restored."""
        return cls.from_settings(map_texts(from_table(cell.settings), secrets.reveal))

    @property
    def urls(self) -> list[str]:
        return [*self.general.urls, *self.by_project.values()]
