"""Reads a project that lies on this host, for `host:PATH`."""

from __future__ import annotations

from pathlib import Path

from fleet_agent.builds.blobs import BlobStore
from fleet_agent.host.folders import Folders
from fleet_agent.host.logins import Login
from fleet_proto.schema.agent_pb2 import SourceTree, TreeQuery
from fleet_proto.trees.git import LocalGit
from fleet_proto.trees.snapshots import read_snapshot


def repository_at(folder: str, login: Login) -> LocalGit:
    return LocalGit(Path(login.expand_path(folder)), login.variables, f"host:{folder}")


def read_tree(folders: Folders, query: TreeQuery, login: Login) -> SourceTree:
    snapshot = read_snapshot(repository_at(query.folder, login), query.ref, left_out=[folders.machine.parent])
    store = BlobStore(folders, query.store)
    store.add(snapshot.contents.read(store.missing(entry.blob for entry in snapshot.tree.entries)))
    return snapshot.tree
