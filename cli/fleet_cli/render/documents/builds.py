"""The parts of a JSON document that describe commits and built packages."""

from fleet_cli.render.documents.encoding import Document
from fleet_proto.schema.agent_pb2 import Commit
from fleet_proto.schema.records_pb2 import Package


def commit_fields(commit: Commit | None) -> Document | None:
    return {"hash": commit.hash, "subject": commit.subject, "date": commit.date} if commit and commit.hash else None


def built_fields(package: Package) -> Document:
    build = package.build
    return {
        "package": package.name,
        "project": package.origin,
        "ref": build.ref or None,
        "commit": commit_fields(build.commit),
        "modified": build.is_modified,
        "requirements": dict(sorted(build.tools.items())),
        "wheel": package.wheel.path,
        "sha256": package.wheel.sha256,
    }
