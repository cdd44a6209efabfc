"""Small real conda packages, and a channel that lists them."""

import hashlib
import io
import json
import os
import platform
import sys
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pyzstd

SUBDIR = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}[platform.machine()]
# A file that holds this text gets the environment's folder in its place.
PLACEHOLDER = ("/opt/build/_h_env" + "_placehold" * 24)[:255]
MINOR = "{}.{}".format(*sys.version_info)
SITE = f"lib/python{MINOR}/site-packages"
MTIME = 1_700_000_000


@dataclass(frozen=True)
class Link:
    target: str


def project_files(name, version, source="", site=SITE):
    """A module with VERSION and then `source`, as `make_wheel` has it, and the project's dist-info."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    files = {
        f"{module}.py": f"VERSION = {version!r}\n{source}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/INSTALLER": "conda\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    return {f"{site}/{path}": text for path, text in files.items()}


class Channel:
    def __init__(self, folder):
        self.folder = Path(folder)
        for subdir in ("noarch", SUBDIR):
            if not (self.folder / subdir / "repodata.json").exists():
                self._list(subdir, {})

    @property
    def url(self):
        return self.folder.as_uri()

    def add(
        self,
        name,
        version,
        files=None,
        build="0",
        depends=(),
        subdir=SUBDIR,
        noarch_python=False,
        *,
        build_number=0,
        constrains=(),
        track_features="",
        project=None,
        source="",
        entry_points=(),
        no_link=(),
        suffix=".conda",
        has_paths_json=True,
    ):
        """Writes a package, lists it, and returns its archive.

        A value of `files` is text, bytes, a Path to copy from, or a Link. With `project`, the package also has
        `project_files` for that name and `source`. A `noarch_python` package has them for its own name by default, and
        its `files` lie below site-packages/ and python-scripts/. An entry point reads "command = module:function".
        """
        files = dict(files or {})
        if project or noarch_python:
            files = project_files(project or name, version, source, "site-packages" if noarch_python else SITE) | files
        files = {path: _content(file) for path, file in files.items()}
        index = {"name": name, "version": version, "build": build, "build_number": build_number}
        index |= {"depends": list(depends), "constrains": list(constrains), "subdir": subdir}
        if track_features:
            index["track_features"] = track_features
        info = _listing(files, no_link, has_paths_json)
        if noarch_python:
            index |= {"subdir": "noarch", "noarch": "python"}
            noarch = {"type": "python", "entry_points": list(entry_points)}
            info["info/link.json"] = json.dumps({"noarch": noarch, "package_metadata_version": 1})
        info = {path: text.encode() for path, text in {"info/index.json": json.dumps(index), **info}.items()}
        archive = self.folder / index["subdir"] / f"{name}-{version}-{build}{suffix}"
        write_archive(archive, info, files)
        data = archive.read_bytes()
        hashes = {"sha256": hashlib.sha256(data).hexdigest(), "md5": hashlib.md5(data).hexdigest()}
        self._list(index["subdir"], {archive.name: index | hashes | {"size": len(data)}})
        return archive

    def add_python(self, build="0_cpython", files=None, **options):
        """A tiny package `python` that works, since it makes its prefix a venv of the tests' interpreter."""
        real = os.path.realpath(sys.executable)
        own = {
            f"bin/python{MINOR}": Link(real),
            "bin/python": Link(f"python{MINOR}"),
            "bin/python3": Link(f"python{MINOR}"),
            "pyvenv.cfg": f"home = {os.path.dirname(real)}\ninclude-system-site-packages = false\n",
            f"{SITE}/README.txt": "",
            # conda-forge's Python has this link too.
            "lib/python3.1": Link(f"python{MINOR}"),
        }
        return self.add("python", platform.python_version(), own | (files or {}), build, **options)

    def _list(self, subdir, records):
        path = self.folder / subdir / "repodata.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        empty = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
        listing, earlier = (json.loads(path.read_text()), path.stat().st_mtime) if path.exists() else (empty, MTIME)
        for filename, record in records.items():
            listing["packages.conda" if filename.endswith(".conda") else "packages"][filename] = record
        path.write_text(json.dumps(listing))
        # A server dates files to the second, and each new listing must look newer.
        os.utime(path, (earlier + 1,) * 2)


def write_archive(archive, info, files):
    """The values of `info` and `files` are bytes or Links. The archive's suffix chooses the format."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    if archive.suffix != ".conda":
        archive.write_bytes(_tar(info | files, "w:bz2"))
        return
    contents = {
        "metadata.json": json.dumps({"conda_pkg_format_version": 2}),
        f"pkg-{archive.stem}.tar.zst": pyzstd.compress(_tar(files)),
        f"info-{archive.stem}.tar.zst": pyzstd.compress(_tar(info)),
    }
    with zipfile.ZipFile(archive, "w") as outer:
        for name, data in contents.items():
            outer.writestr(zipfile.ZipInfo(name), data)


def _content(file):
    return file.read_bytes() if isinstance(file, Path) else file.encode() if isinstance(file, str) else file


def _listing(files, no_link, has_paths_json):
    """Returns the files of info/ that list the payload, in today's form or in the old one."""
    paths = []
    for path, data in files.items():
        entry = {"_path": path, "path_type": "softlink" if isinstance(data, Link) else "hardlink"}
        if not isinstance(data, Link):
            entry |= {"sha256": hashlib.sha256(data).hexdigest(), "size_in_bytes": len(data)}
            if PLACEHOLDER.encode() in data:
                entry |= {"prefix_placeholder": PLACEHOLDER, "file_mode": "binary" if b"\0" in data else "text"}
        paths.append(entry | ({"no_link": True} if path in no_link else {}))
    if has_paths_json:
        return {"info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    prefixed = (f"{PLACEHOLDER} {entry['file_mode']} {entry['_path']}" for entry in paths if "file_mode" in entry)
    return {"info/files": "\n".join(files), "info/has_prefix": "\n".join(prefixed), "info/no_link": "\n".join(no_link)}


def _tar(files, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for path, data in files.items():
            member = tarfile.TarInfo(path)
            member.mtime = MTIME
            if isinstance(data, Link):
                member.type, member.linkname = tarfile.SYMTYPE, data.target
                tar.addfile(member)
            else:
                member.size, member.mode = len(data), 0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644
                tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()
