"""Small real git repositories. Their own PEP 517 back end has no requirements, so a build takes little time."""

import os
import subprocess

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
# Packs each file in src/, and a module with the build's flags and settings. A file named `broken` fails the build.
BACKEND = """
import os, pathlib, zipfile

def build_wheel(folder, settings=None, metadata=None):
    assert not os.path.exists("broken"), "this commit does not build"
    name, version = pathlib.Path("NAME").read_text().split()
    info = f"{name}-{version}.dist-info"
    files = {str(path.relative_to("src")): path.read_bytes() for path in sorted(pathlib.Path("src").rglob("*.*"))}
    files["built_with.py"] = f"FLAGS = {os.environ.get('CFLAGS', '').split()}\\nSETTINGS = {settings or {}}\\n"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{member},,\\n" for member in (*files, f"{info}/RECORD"))
    with zipfile.ZipFile(f"{folder}/{name}-{version}-py3-none-any.whl", "w") as wheel:
        for member, content in files.items():
            wheel.writestr(zipfile.ZipInfo(member), content)
    return f"{name}-{version}-py3-none-any.whl"
"""
_VARIABLES = {
    **{f"GIT_{role}_{part}": "tests@localhost" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")},
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}


class Repository:
    def __init__(self, folder, name=None):
        """With a name, the folder gets the files of a project. They are part of the first commit."""
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=main")
        if name:
            self.write({"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "NAME": f"{name} 1.0"})

    def git(self, *arguments):
        done = subprocess.run(
            ["git", *map(str, arguments)], cwd=self.folder, env=os.environ | _VARIABLES, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        """A text of None removes the file."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(text)

    def commit(self, subject, files=None):
        """Returns the commit's hash."""
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch):
        self.git("merge", "--no-ff", "--message", f"Merge {branch}", branch)
        return self.git("rev-parse", "HEAD")
