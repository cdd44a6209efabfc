"""`fleet explain` on real environments: two that exist, two environment.yml files, and two large lock files."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from benchmarks import Targets, fresh_fleet, timed
from fleet_deploy.indexes.configuration import configured_indexes
from tests.rig import micromamba
from tests.rig.paths import ROOT

UV = Path(sys.executable).parent / "uv"
MOST_EXPERIMENTS = 10
PRODUCT = """
import numpy as np
def build():
    a = np.random.default_rng(0).normal(size=(256, 256))
    return lambda: float((a @ a).sum())
"""
REFERENCE_BLAS = "libblas=*=*netlib"
# The versions of each harmless conda package, on the fast side and on the slow one.
HARMLESS = {
    "attrs": ("23.2", "25"),
    "certifi": ("2024.7.4", "2025"),
    "click": ("8.1.7", "8.2"),
    "idna": ("3.7", "3.10"),
    "packaging": ("24.0", "25"),
    "pytz": ("2024.1", "2025"),
    "pyyaml": ("6.0.1", "6.0.2"),
    "six": ("1.16", "1.17"),
    "toolz": ("0.12", "1"),
    "tqdm": ("4.66", "4.67"),
}
# With what they need, these are in both locks at the same version.
UNCHANGED = """
arrow beautifulsoup4 bleach build cachecontrol cattrs flake8 flask flask-cors flask-login fuzzywuzzy==0.18.0 gunicorn
httpx isort jsonschema loguru markdown marshmallow mkdocs pytest pytest-mock requests-oauthlib requests-toolbelt
responses rich starlette structlog tox uvicorn
"""
# The old lock has each of these one release before the new one.
UPDATED = """
aiofiles appdirs boltons bottle cachetools cloudpickle colorlog decorator defusedxml dill distro docstring-parser
funcy humanize inflection iso8601 jmespath mistune natsort parse pyparsing schedule semver simplejson sqlparse tabulate
tenacity toolz
"""


def explained(fleet, spec):
    """The run's first comparison, the number of experiments, and a line that tells of both."""
    document, seconds = timed(fleet, "run", fleet.write("spec.toml", spec), "--explain")
    comparison = document["comparisons"][0]
    if not (explanation := comparison["explanation"]):
        return comparison, 0, f"the verdict is {comparison['verdict']}"
    # The heading counts every plan, including those inside a package and those for other gaps.
    count = int(re.search(r"(\d+) experiments?", fleet("show", explanation["run"]).out)[1])
    return comparison, count, f"{count} experiments, {seconds:.0f} s. {explanation['answer']}"


def causes(comparison):
    return [(cause["kind"], cause["name"]) for cause in comparison["causes"]]


def existing(fleet, targets):
    pip, conda = fleet.folder / "pip", fleet.folder / "conda"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", pip], check=True)
    uv(fleet, "pip", "install", "--compile-bytecode", f"--python={pip}", "numpy==2.2.6")
    micromamba.create(fleet.folder / "mamba", conda, "python=3.11", "numpy=2.2", REFERENCE_BLAS)
    variants = f'variants.pip.python = "{pip}/bin/python"\nvariants.conda.python = "{conda}/bin/python"'
    comparison, _, text = explained(fleet, f'workload = "product.py"\nthreads = 1\ninherit = true\n{variants}')
    targets.check(causes(comparison) == [("library", "blas")], f"a venv and a conda environment: {text}")


def files(fleet, targets):
    for side, (name, extra) in enumerate({"mine": [], "theirs": [REFERENCE_BLAS]}.items()):
        specs = ["python=3.11", "numpy=2.2", *extra, *(f"{each}={pair[side]}" for each, pair in HARMLESS.items())]
        fleet.write(f"{name}.yml", "channels: [conda-forge]\ndependencies:\n" + "".join(f"  - {s}\n" for s in specs))
    variants = 'variants.mine.environment = "mine.yml"\nvariants.theirs.environment = "theirs.yml"'
    comparison, _, text = explained(fleet, f'workload = "product.py"\nthreads = 1\n{variants}')
    targets.check(causes(comparison) == [("package", "libblas")], f"two environment.yml files: {text}")


def uv(fleet, *arguments):
    variables = fleet.variables | configured_indexes().connection | {"UV_CACHE_DIR": str(fleet.folder / "uv-cache")}
    subprocess.run([UV, "--quiet", "--system-certs", *arguments], env=variables, check=True)


def lock(fleet, name, requirements):
    """Makes NAME/uv.lock, and returns its versions."""
    project = f"""
        [project]
        name = "application"
        version = "1"
        requires-python = "==3.11.*"
        dependencies = {json.dumps([*UNCHANGED.split(), *requirements])}
        [tool.uv]
        environments = ["sys_platform == '{sys.platform}'"]
    """
    folder = fleet.write(f"{name}/pyproject.toml", project).parent
    uv(fleet, "lock", "--no-build", f"--project={folder}")
    packages = tomllib.loads((folder / "uv.lock").read_text())["package"]
    return {each["name"]: each["version"] for each in packages if "registry" in each["source"]}


def locks(fleet, targets):
    """The new lock has lost levenshtein, and with it rapidfuzz, so fuzzywuzzy falls back on difflib."""
    new = lock(fleet, "new", UPDATED.split())
    old = lock(fleet, "old", ["levenshtein==0.27.1", *(f"{name}<{new[name]}" for name in UPDATED.split())])
    differences = sum(old.get(name) != new.get(name) for name in old | new)
    text = f"the locks have {len(old)} and {len(new)} packages, and {differences} differences"
    targets.check(min(len(old), len(new)) > 100 and differences == 30, text)
    spec = f"""
        workload = "{ROOT}/benchmarks/slowdowns/fuzzywuzzy_difflib/workload.py"
        threads = 1
        params.count = 200
        variants.old.environment = "old/uv.lock"
        variants.new.environment = "new/uv.lock"
    """
    for label, setting in {"with profiles": "", "without profiles": "measure.profile = false"}.items():
        comparison, count, text = explained(fleet, spec + setting)
        is_right = causes(comparison) == [("package", "levenshtein")]
        targets.check(is_right and count <= MOST_EXPERIMENTS, f"two uv.lock files, {label}: {text}")


PARTS = {part.__name__: part for part in (existing, files, locks)}

if __name__ == "__main__":
    with Targets() as targets, fresh_fleet() as fleet:
        fleet.write("product.py", PRODUCT)
        for name in sys.argv[1:] or PARTS:
            PARTS[name](fleet, targets)
