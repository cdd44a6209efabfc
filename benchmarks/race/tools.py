"""Each tool as its own manual has a user run it. Made in an empty folder, its first `verdict` is from cold."""

import json
import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import tomli_w

from tests.rig.fleet import COMMAND
from tests.rig.wheels import make_wheel

# To share the peers between checkouts, make this a symbolic link to the folder of another.
PEERS = Path(__file__).parents[2] / ".tools" / "race" / "peers"
PINS = "asv==0.6.6", "pyperf==2.11.0", "virtualenv"


class Tool:
    # When the last verdict was printed, if that was before the tool ended; and when a provisional one was.
    said_at = hinted_at = None

    def __init__(self, folder, pair, count):
        self.folder, self.pair, self.sides = folder, pair, dict(zip("ab", pair.sides(count), strict=True))
        folder.mkdir(parents=True)
        caches = {name: str(folder / "cache" / name) for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR", "XDG_DATA_HOME")}
        self.variables = os.environ | caches | {"FLEET_HOME": str(folder / "home")}
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)
        self.wheels = {
            name: make_wheel(folder / name, "subject", "1.0", side.source, requires=side.requirements)
            for name, side in self.sides.items()
        }
        self.details = {}
        self.prepare()

    def prepare(self):
        """What a user writes. It is not timed."""

    def warm_up(self):
        """Builds the environments and fills the caches."""
        self.verdict()

    def verdict(self):
        """ "slower", "faster", "same" or "inconclusive", of b against a."""
        raise NotImplementedError

    def call(self, *words, allowed=(0,)):
        done = subprocess.run(words, cwd=self.folder, env=self.variables, capture_output=True, text=True, input="")
        assert done.returncode in allowed, f"{words}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def python(self, name, *requirements):
        """For a tool that builds no environments itself."""
        venv = self.folder / f"venv-{name}"
        if not venv.exists():
            self.call(sys.executable, "-m", "venv", venv)
            self.call(venv / "bin" / "pip", "install", self.wheels[name], *requirements)
        return venv / "bin" / "python"


class Fleet(Tool):
    def prepare(self):
        (self.folder / "bench.py").write_text("from subject import build")
        variants = {name: {"wheel": str(wheel)} for name, wheel in self.wheels.items()}
        spec = {"workload": "bench.py", "variants": variants, "measure": self.pair.measure}
        (self.folder / "spec.toml").write_text(tomli_w.dumps(spec))

    def warm_up(self):
        self.call(COMMAND, "run", "spec.toml", "--set", "measure.rounds=1")

    def verdict(self):
        """It says a gap as soon as it knows it, and then goes on to profile."""
        self.said_at = self.hinted_at = None
        words, said = (COMMAND, "run", "spec.toml", "--json"), []
        with (self.folder / "run.json").open("w+") as document:
            with subprocess.Popen(
                words, cwd=self.folder, env=self.variables, stdout=document, stderr=subprocess.PIPE, text=True
            ) as process:
                for line in process.stderr:
                    said.append(line)
                    if re.search(r"b against a: .*; measuring on", line):
                        self.hinted_at = time.perf_counter()
                    elif re.search(r"b against a: .*; profiling", line):
                        self.said_at = time.perf_counter()
            assert process.returncode == 0, said
            document.seek(0)
            comparison = json.load(document)["comparisons"][0]
        self.details = {key: comparison[key] for key in ("method", "rounds")} | {"ratio": round(comparison["ratio"], 4)}
        return comparison["verdict"]


class Pyperf(Tool):
    def prepare(self):
        (self.folder / "bench.py").write_text(
            "import pyperf, subject\npyperf.Runner().bench_func('call', subject.build())"
        )

    def verdict(self):
        for name in self.sides:
            (self.folder / f"{name}.json").unlink(missing_ok=True)
            self.call(self.python(name, PINS[1]), "bench.py", "-o", f"{name}.json")
        found = re.search(
            r"x (slower|faster)", self.call(self.python("a"), "-m", "pyperf", "compare_to", "a.json", "b.json")
        )
        return found[1] if found else "same"


class Asv(Tool):
    """It compares commits, so each side is one, which pins that side's requirements."""

    def prepare(self):
        git = "git", "-c", "user.name=race", "-c", "user.email=race@example.org"
        self.call(*git, "init", "-b", "main")
        for name, side in self.sides.items():
            (self.folder / "subject.py").write_text(f"# {name}\n{side.source}")
            (self.folder / "pyproject.toml").write_text(
                f'[project]\nname = "subject"\nversion = "1.0"\ndependencies = {json.dumps(side.requirements)}\n'
                '[tool.setuptools]\npy-modules = ["subject"]\n'
            )
            self.call(*git, "add", "subject.py", "pyproject.toml")
            self.call(*git, "commit", "-m", name)
        (self.folder / "benchmarks").mkdir()
        (self.folder / "benchmarks" / "__init__.py").write_text(
            "import subject\nclass Suite:\n    def setup(self):\n        self.call = subject.build()\n"
            "    def time_call(self):\n        self.call()\n"
        )
        settings = {
            "version": 1,
            "project": "subject",
            "repo": ".",
            "branches": ["main"],
            "environment_type": "virtualenv",
        }
        # Its default also builds the dependencies' wheels, and then cannot tell which is the project's.
        settings["build_command"] = ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"]
        (self.folder / "asv.conf.json").write_text(json.dumps(settings))
        self.call(PEERS / "bin" / "asv", "machine", "--yes")

    def verdict(self):
        text = self.call(PEERS / "bin" / "asv", "continuous", "HEAD~1", "HEAD", allowed=(0, 1))
        words = {
            "PERFORMANCE DECREASED": "slower",
            "PERFORMANCE INCREASED": "faster",
            "NOT SIGNIFICANTLY CHANGED": "same",
        }
        (verdict,) = (verdict for said, verdict in words.items() if said in text)
        return verdict


class Hyperfine(Tool):
    """It times whole commands, and gives no verdict: a gap is read where the ratio that it prints is over its ±."""

    def prepare(self):
        (self.folder / "bench.py").write_text("import subject\ncall = subject.build()\nfor _ in range(20):\n    call()")

    def verdict(self):
        self.call(
            PEERS / "hyperfine", "--export-json=times.json", *(f"{self.python(name)} bench.py" for name in self.sides)
        )
        a, b = json.loads((self.folder / "times.json").read_text())["results"]
        ratio = max(a["mean"], b["mean"]) / min(a["mean"], b["mean"])
        spread = ratio * math.hypot(a["stddev"] / a["mean"], b["stddev"] / b["mean"])
        return "same" if ratio - spread <= 1 else "slower" if b["mean"] > a["mean"] else "faster"


TOOLS = {"fleet": Fleet, "asv": Asv, "pyperf": Pyperf, "hyperfine": Hyperfine}


def install_peers():
    import asyncio
    import platform
    import shutil

    from fleet_deploy.conda import packages

    if not (PEERS / "hyperfine").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", PEERS], check=True)
        subprocess.run([PEERS / "bin" / "pip", "install", "--quiet", *PINS], check=True)
        (PEERS / "conda").mkdir()
        getting = packages.unpack("hyperfine", platform.machine(), *platform.libc_ver(), PEERS, PEERS / "conda")
        shutil.copy(asyncio.run(getting).prefix / "bin" / "hyperfine", PEERS)
