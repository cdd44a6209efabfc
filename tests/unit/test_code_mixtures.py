"""What differs between two versions of a package, and the mixtures of their code."""

import io
import os
import shutil
import subprocess
import sys
import textwrap
import zipfile

import pytest

from fleet_agent.environments import overlays
from fleet_coordinator.packages.code.comparison import Comparison
from fleet_coordinator.packages.code.mixtures import Mixer
from fleet_coordinator.packages.code.versions import Version
from fleet_proto.errors import FleetError
from fleet_proto.schema.agent_pb2 import Environment

MAIN = "pkg/__init__.py"


def version(files):
    wheel = zipfile.ZipFile(io.BytesIO(), "w")
    for path, text in ({MAIN: files} if isinstance(files, str) else files).items():
        wheel.writestr(path, textwrap.dedent(text) if isinstance(text, str) else text)
    return Version(wheel)


def compared(fast, slow):
    return Comparison(version(fast), version(slow))


def value_of(folder, comparison, names, expression, is_reversed=False):
    """Of an expression, in the mixture that has these statements of the main file from the other version."""
    base = comparison.fast if is_reversed else comparison.slow
    mixture = zipfile.ZipFile(io.BytesIO(Mixer(comparison, is_reversed).mix((MAIN, name) for name in names).archive))
    for path in base.files:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(base.read(path))
    mixture.extractall(folder)
    command = [sys.executable, "-BS", "-c", f"from pkg import *; print({expression})"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.strip()


def test_comments_docstrings_layout_and_annotations_are_no_change():
    fast = "LIMIT = 3\ndef f(x):\n    'Old.'\n    return [x, 'a']\n"
    slow = 'LIMIT: int = 3\ndef f(x: int) -> list:\n    """New."""\n    # Why.\n    return [\n        x, "a",\n    ]\n'
    assert compared(fast, slow).changed_names(MAIN) == []
    assert compared(fast, slow).is_equivalent(MAIN)


def test_each_function_constant_import_and_class_header_is_a_change_of_its_own():
    text = (
        "from os import sep{}\nA = {}\nB = 0\nclass C{}:\n    x = {}\n    def f(self): return {}\n    def g(self): pass"
    )
    comparison = compared(text.format("", 1, "", 1, 1), text.format(", name", 2, "(dict)", 2, 2))
    assert comparison.changed_names(MAIN) == ["name", "A", "C", "C.x", "C.f"]


def test_a_function_brings_what_it_uses_and_nothing_else(tmp_path):
    fast = """
        from __future__ import annotations
        from . import tables
        from .extra.deep import TWO
        ONE = 1
        def helper(): return ONE + TWO + tables.FOUR
        def other(): return "fast"
        class C:
            def __init__(self): self.seen = 8
            def f(self, x: Unknown = None): return helper() + self.more()
            def more(self): return self.seen
    """
    slow = '"""Text."""\ndef other(): return "slow"\nclass C:\n    def f(self): return 0\n'
    new = {"pkg/extra/__init__.py": "", "pkg/extra/deep.py": "TWO = 2", "pkg/tables.py": "FOUR = 4"}
    comparison = compared({MAIN: fast, **new}, {MAIN: slow, "pkg/tables.py": "NONE = 0"})
    assert value_of(tmp_path, comparison, ["C.f"], "C().f(), other()") == "15 slow"
    assert value_of(tmp_path, comparison, ["other"], "C().f(), other()", is_reversed=True) == "15 slow"


def test_removing_an_import_takes_its_users_along(tmp_path):
    fast = "def f(): return 1\ndef g(x): return 1\ndef h(): return 1"
    slow = "import json\ndef f(): return json.loads('2')\ndef g(x: json.JSONDecoder): return 1\ndef h(): return 2"
    comparison = compared(fast, slow)
    assert Mixer(comparison, False).needs(MAIN, "json") == ["f", "g"]
    assert value_of(tmp_path, comparison, ["json"], "f(), h(), 'json' in dir()") == "1 2 False"


def test_a_property_moves_with_its_setter_and_a_class_may_lose_its_last_member(tmp_path):
    text = "class C:\n    @property\n    def x(self): return {0}\n    @x.setter\n    def x(self, v): print({0})\n"
    text += "class D:\n"
    comparison = compared(text.format(1) + "    pass", text.format(2) + "    def __len__(self): return 0")
    assert (
        value_of(tmp_path, comparison, ["C.x", "D.__len__"], "setattr(C(), 'x', 0) or C().x, bool(D())") == "1\n1 True"
    )


def test_a_method_that_moved_to_a_new_base_class_goes_with_the_header_and_is_compared_with_its_new_self():
    fast = "class C:\n    def key(self):\n        return 1\n"
    slow = "class Base:\n    def key(self):\n        return 2\nclass C(Base):\n    pass\n"
    comparison = compared(fast, slow)
    assert [Mixer(comparison, False).needs(MAIN, name) for name in ("C", "C.key")] == [["C.key"], ["C"]]
    assert comparison.diff(MAIN, "C.key").splitlines() == [
        "@@ -2,2 +2,2 @@ moved, as Base.key",
        "     def key(self):",
        "-        return 1",
        "+        return 2",
    ]


def test_syntax_that_fleets_python_lacks_costs_only_the_top_level():
    text = "future syntax!\ndef f():\n    return {}\ndef g():\n    return 0  # {}\ndef h():\n    # {}\n    return 0\n"
    comparison = compared(text.format(1, "", "a"), text.format(2, "", "b"))
    assert comparison.changed_names(MAIN) == ["f"]
    mixture = zipfile.ZipFile(io.BytesIO(Mixer(comparison, False).mix([(MAIN, "f")]).archive))
    assert mixture.read(MAIN).decode() == text.format(1, "", "b")


def test_compiled_files_are_not_moved_and_data_files_are_moved_whole():
    def files(mark):
        names = "pkg/_c.abi3.so", "pkg/gone.pyc", "pkg/table.bin", "pkg/x.pyi", "pkg-1.dist-info/RECORD", "../out.py"
        return dict.fromkeys(names, b"\0" + mark) | {f"pkg-1.data/purelib/pkg/{mark.decode()}.py": ""}

    comparison = compared(files(b"a"), files(b"b"))
    assert comparison.compiled_files == ["pkg/_c.abi3.so", "pkg/gone.pyc"]
    assert comparison.files == ["pkg/a.py", "pkg/b.py", "pkg/table.bin"]
    assert Mixer(comparison, False).mix((path, "") for path in comparison.files).removed == ["pkg/b.py"]
    assert comparison.diff("pkg/table.bin", "") == "Binary files differ"


def test_an_overlay_leaves_linked_files_alone_and_no_stale_bytecode(tmp_path, monkeypatch):
    plain, venv = (tmp_path / name / "lib/python3.11/site-packages" for name in ("plain", "venv"))
    (plain / "__pycache__").mkdir(parents=True)
    venv.mkdir(parents=True)
    for name in ("kept", "changed", "removed"):
        (plain / f"{name}.py").write_text("old")
        (plain / f"__pycache__/{name}.cpython-311.pyc").write_text("old")
        (venv / f"{name}.py").hardlink_to(plain / f"{name}.py")
    with zipfile.ZipFile(tmp_path / "overlay", "w") as archive:
        archive.writestr("changed.py", "new")
    monkeypatch.setattr(overlays.file_cache, "cached", lambda *_: tmp_path / "overlay")
    shutil.copytree(plain / "__pycache__", venv / "__pycache__", copy_function=os.link)

    def apply(removed):
        environment = Environment(python={"version": "3.11.7", "abi": "cp311"}, overlay={"removed": [removed]})
        overlays.apply(None, environment, tmp_path / "venv")

    apply("removed.py")
    found = {path.name: path.read_text() for path in venv.rglob("*.py*")}
    assert found == {"kept.py": "old", "kept.cpython-311.pyc": "old", "changed.py": "new"}
    assert [path.read_text() for path in plain.rglob("*.py*")] == ["old"] * 6
    with pytest.raises(FleetError, match="outside the environment"):
        apply("../x.py")
