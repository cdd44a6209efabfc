import contextlib
import io
import pathlib
import tempfile

import pytest

CHECKS = """
def test_total():
    assert sum([3, 4]) == 7


def test_order():
    assert sorted("cab") == ["a", "b", "c"]
"""


def build():
    folder = tempfile.TemporaryDirectory()
    pathlib.Path(folder.name, "test_answer.py").write_text(CHECKS)
    pupils = [{"id": n, "marks": [n % 5, n % 7]} for n in range(40_000)]

    def grade():
        with contextlib.redirect_stdout(io.StringIO()):
            status = pytest.main(
                ["-q", "-p", "no:cacheprovider", "--capture=sys", "--rootdir", folder.name, folder.name]
            )
        return int(status), len(pupils)

    return grade
