"""The rule that CI skips no test by accident."""

import subprocess
import sys

import pytest

from tests.rig.paths import ROOT

MARKED = "@pytest.mark.hardware\ndef test():\n    pytest.skip('no GPU')"
UNMARKED = "@pytest.mark.skipif(True, reason='no gcc')\ndef test():\n    pass"
WHOLE_FILE = "pytest.importorskip('absent')"


@pytest.mark.parametrize(
    ("source", "options", "passes"),
    [
        (UNMARKED, [], True),
        (UNMARKED, ["--no-skips"], False),
        (WHOLE_FILE, ["--no-skips"], False),
        (MARKED, ["--no-skips"], True),
    ],
    ids=["by default", "in CI", "a whole file in CI", "hardware in CI"],
)
def test_a_skip_fails_in_ci_unless_the_test_needs_hardware(tmp_path, monkeypatch, source, options, passes):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    (tmp_path / "test_it.py").write_text(f"import pytest\n{source}")
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "tests.rig.skips", tmp_path, *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode == 0, "only `hardware` tests may be skipped" in done.stdout) == (passes, not passes)
