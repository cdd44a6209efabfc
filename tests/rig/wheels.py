"""Small real wheels and indexes."""

import hashlib
import os
import zipfile


def make_wheel(folder, name, version, source="", tag="py3-none-any", requires=(), files=None):
    """Its one module has VERSION, and then `source`. A value of `files` is bytes, or a path to copy from."""
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    contents = {
        f"{name}.py": f"VERSION = {version!r}\n{source}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(files or {}),
    }
    contents[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in (*contents, f"{info}/RECORD"))
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in contents.items():
            if isinstance(content, str | bytes):
                archive.writestr(member, content)
            else:
                archive.write(content, member)
    return path


def sha256(path):
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_index(folder):
    """Makes the wheels in a folder a simple index too."""
    for project in {wheel.name.partition("-")[0] for wheel in folder.glob("*.whl")}:
        links = (f'<a href="../{w.name}#sha256={sha256(w)}">{w.name}</a>' for w in folder.glob(f"{project}-*.whl"))
        page = folder / project.replace("_", "-") / "index.html"
        page.parent.mkdir(exist_ok=True)
        page.write_text(f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>")
        # A server dates pages to the second, and a page with one more wheel must look newer.
        os.utime(page, (1e9 + page.stat().st_size,) * 2)
    return folder
