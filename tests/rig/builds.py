"""Runs specs that build projects, and looks at what was built."""

import io
import os
import shutil
import tarfile
from functools import partial
from pathlib import Path

from tests.rig.fleet import cell
from tests.rig.projects import BACKEND, PYPROJECT
from tests.rig.web import Web
from tests.rig.workloads import SAY, said, unprofiled


class GitServer(Web):
    def __init__(self, folder, credentials):
        super().__init__(folder, credentials)

        class Challenging(self._server.RequestHandlerClass.func):
            def end_headers(self):
                # git sends a password only once it knows the scheme.
                self.send_header("WWW-Authenticate", 'Basic realm="tests"')
                super().end_headers()

        self._server.RequestHandlerClass = partial(Challenging, directory=folder)

    def publish(self, repository):
        repository.git("clone", "--bare", ".", self.folder / repository.folder.name)
        repository.git("-C", self.folder / repository.folder.name, "update-server-info")


def project_files(name, version="1.0", source=""):
    """The files of a project for the back end of tests/rig/projects.py."""
    return {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "NAME": f"{name} {version}", f"src/{name}.py": source}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_sdist(path, files):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{name}")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return path


def write_script(path, lines):
    write_files(path.parent, {path.name: f"#!/bin/sh\n{lines}\n"})
    path.chmod(0o755)
    return path


def path_without(folder, *patterns):
    """Returns a PATH with the system's programs, except those whose names match."""
    folder.mkdir()
    for program in (*Path("/usr/bin").iterdir(), *Path("/bin").iterdir()):
        if not (any(map(program.match, patterns)) or os.path.lexists(folder / program.name)):
            (folder / program.name).symlink_to(program)
    assert shutil.which("sh", path=str(folder))
    return str(folder)


def spec_of(fleet, settings, expression="1"):
    fleet.write("bench.py", SAY)
    return f'workload = "bench.py"\nparams.expression = "{expression}"\n{unprofiled(1)}\n{settings}'


def run(fleet, settings, expression="1", **options):
    return fleet.run(spec_of(fleet, settings, expression), **options)


def answers(fleet, document):
    """By variant: the value of the expression, in each cell that ran."""
    variants = (each["variant"] for each in document["cells"] if each["status"] == "ok")
    return {variant: said(fleet, document["run"], variant)[0] for variant in variants}


def built_wheel(fleet, document, variant="default"):
    (built,) = cell(document, variant)["built"]
    return fleet.home / "files" / built["sha256"]


def contents_of(folder):
    """By path: the bytes of each file below a folder."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
