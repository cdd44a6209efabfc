"""python -m tests.fuzz TARGET [SECONDS]

Needs atheris. It goes on after a crash, and keeps the smallest input for each place in .tools/fuzz. Once that is
mended, move the input to tests/data/crashes, whose files are tests.
"""

import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fleet_agent", "fleet_coordinator", "fleet_cli"]):
    from tests.fuzz.targets import ROOT, TARGETS, seeds

name, seconds = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 600
kept, scratch = ROOT / ".tools" / "fuzz", tempfile.TemporaryDirectory()
corpus, folder = kept / name, Path(scratch.name)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds(name, folder)):
    (corpus / f"seed-{number}").write_bytes(seed)


def attempt(data):
    try:
        TARGETS[name](data, folder)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        last = next(
            frame
            for frame in reversed(frames)
            if frame.filename.startswith(str(ROOT)) and ".venv" not in frame.filename
        )
        crash = kept / f"{name}-{type(error).__name__}-{Path(last.filename).stem}-{last.name.strip('<>')}"
        if not crash.exists():
            traceback.print_exc()
        if not crash.exists() or len(data) < crash.stat().st_size:
            crash.write_bytes(data)


options = f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=2000", f"-artifact_prefix={kept}/{name}-"
atheris.Setup([sys.argv[0], str(corpus), *options, "-verbosity=0", "-print_final_stats=1"], attempt)
atheris.Fuzz()
