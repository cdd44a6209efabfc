"""Runs the examples in the manual's pages."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.rig.paths import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def shell(fleet, script, **variables):
    variables = fleet.variables | variables | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-ec", script], cwd=fleet.folder, env=variables, capture_output=True, text=True)
