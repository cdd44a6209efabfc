"""`python` as a path, `inherit`, `setup`, and wheels that lie on the host."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.rig.fleet import cell
from tests.rig.wheels import make_wheel, sha256, write_index
from tests.rig.workloads import SAY, said, unprofiled


def run(fleet, settings, expression="1", rounds=1, status=0, variables=None):
    fleet.write("bench.py", SAY)
    spec = f'workload = "bench.py"\nparams.expression = "{expression}"\n{unprofiled(rounds)}\n{settings}'
    return fleet.run(spec, status=status, variables=variables)


@pytest.fixture
def theirs(tmp_path):
    """A venv of the user's own, with a source build of `base` that no index has, and an editable package."""
    venv, wheel = tmp_path / "their env", make_wheel(tmp_path / "built", "base", "2.5.0a0+git1234")
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, venv], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--no-cache", "--python", venv, wheel], check=True)
    (tmp_path / "checkout").mkdir()
    (tmp_path / "checkout" / "editable.py").write_text("VERSION = 'checkout'")
    (next(venv.glob("lib/*/site-packages")) / "editable.pth").write_text(f"{tmp_path / 'checkout'}\n")
    return venv


@pytest.fixture
def index(tmp_path):
    make_wheel(tmp_path / "index", "base", "3.0")
    make_wheel(tmp_path / "index", "app", "1.0", requires=["base>=2"])
    make_wheel(tmp_path / "index", "app", "2.0", requires=["base>=3"])
    return f'index_url = "{write_index(tmp_path / "index")}"\nextra_index_urls = []\nfind_links = []\n'


def contents(*folders):
    return {path: path.lstat().st_mtime_ns for folder in folders for path in folder.rglob("*")}


def test_inherited_packages_are_seen_recorded_fitted_to_and_never_changed(fleet, theirs, index):
    before = contents(theirs, fleet.folder / "checkout")
    variants = """
    variants.plain = {}
    variants.added.requirements = ["app", "base>=2"]
    variants.shadowed.requirements = ["base==3.0"]
    variants.impossible.requirements = ["app==2.0"]"""
    settings = f'python = "{theirs}/bin/python"\ninherit = true\n{index}{variants}'
    document = run(fleet, settings, "[__import__(name).VERSION for name in ('base', 'editable')]", status=3)
    seen = {name: said(fleet, document["run"], name)[0] for name in ("plain", "added", "shadowed")}
    own = ["2.5.0a0+git1234", "checkout"]
    assert seen == {"plain": own, "added": own, "shadowed": ["3.0", "checkout"]}
    added = cell(document, "added")
    assert (added["packages"], added["inherited"]) == ({"app": "1.0", "base": "2.5.0a0+git1234"}, ["base"])
    assert (cell(document, "shadowed")["packages"], cell(document, "shadowed")["inherited"]) == ({"base": "3.0"}, [])
    assert "An inherited package stays" in cell(document, "impossible")["error"]
    assert contents(theirs, fleet.folder / "checkout") == before


def test_a_models_default_requirements_never_shadow_inherited_ones(fleet, theirs):
    for name, version in (("torch", "0.1"), ("numpy", "0.2"), ("transformers", "99")):
        wheel = make_wheel(fleet.folder / "built", name, version, "raise RuntimeError('my own build')")
        subprocess.run([find_uv_bin(), "pip", "install", "-q", "--no-cache", "--python", theirs, wheel], check=True)
    failed = cell(fleet.run(f'model = "hf_DistilBert"\npython = "{theirs}/bin/python"\ninherit = true', status=3))
    assert failed["inherited"] == ["base", "numpy", "torch", "transformers"]
    assert "my own build" in failed["error"]


def test_a_path_alone_inherits_nothing_and_starts_at_the_hosts_home(fleet, theirs):
    expression = "__import__('importlib.util').util.find_spec('base') is None"
    document = run(fleet, 'python = "~/their env/bin/python"', expression, variables={"HOME": str(theirs.parent)})
    assert (said(fleet, document["run"]), cell(document)["packages"]) == ([True], {})


def test_setup_runs_once_for_a_cell_in_a_login_shell_and_python_and_env_start_from_it(fleet, theirs):
    fleet.write(".bash_profile", 'module() { export LOADED="$2"; echo ran >>"$HOME/count"; }')
    settings = f"""
    setup = ["module load cuda/11.3", "if true; then", ". '{theirs}/bin/activate'", "fi", "export SAME=1; unset LANG"]
    inherit = true
    env.USES = "${{LOADED}}/lib"
    """
    expression = (
        "[__import__('base').VERSION] + [os.environ.get(n) for n in ('LOADED', 'USES', 'SAME', 'LANG', 'LEAK')]"
    )
    variables = {"HOME": str(fleet.folder), "SAME": "1", "LEAK": "1", "LANG": "C.UTF-8"}
    document = run(fleet, settings, expression, rounds=2, variables=variables)
    assert said(fleet, document["run"]) == [["2.5.0a0+git1234", "cuda/11.3", "cuda/11.3/lib", "1", None, None]] * 2
    assert (fleet.folder / "count").read_text() == "ran\n"


def test_a_wheel_outranks_what_setup_puts_on_pythonpath_and_env_is_warned_of(fleet):
    fleet.write("module/base.py", "VERSION = 'module'")
    wheel = make_wheel(fleet.folder, "base", "2.0")
    variants = f"""
    variants.plain.setup = "export PYTHONPATH={fleet.folder}/module"
    variants.wheel = {{ setup = "export PYTHONPATH={fleet.folder}/module", wheel = "{wheel.name}" }}
    variants.env = {{ env.PYTHONPATH = "{fleet.folder}/module", wheel = "{wheel.name}" }}"""
    document = run(fleet, variants, "__import__('base').VERSION")
    assert [said(fleet, document["run"], name) for name in ("plain", "wheel", "env")] == [
        ["module"],
        ["2.0"],
        ["module"],
    ]
    (warning,) = (warning for warning in document["warnings"] if warning["kind"] == "shadowed-package")
    assert warning["summary"].startswith("local: env imported base")


def test_setup_keeps_its_limits_and_leaves_the_interpreter_alone(fleet):
    expression = "[__import__('resource').getrlimit(7)[0] == 777, os.path.realpath(sys.executable)]"
    document = run(fleet, 'variants.a = {}\nvariants.b.setup = "ulimit -n 777"', expression, variables={"HOME": "/"})
    (plain,), (limited,) = (said(fleet, document["run"], name) for name in "ab")
    assert (plain[0], limited[0], plain[1]) == (False, True, limited[1])


def test_secrets_that_pass_through_setup_stay_secret(fresh):
    lines = ['export A="Bearer $HF_TOKEN"', 'MY_KEY=inline42; export B="x $MY_KEY"', r'export C_SECRET="plain\$word"7']
    expression = "[[os.environ[name], os.environ[name][::-1]] for name in ('A', 'B', 'C_SECRET')]"
    document = run(fresh, f"setup = {json.dumps(lines)}", expression, variables={"HF_TOKEN": "fromhost"})
    (pairs,) = said(fresh, document["run"])
    assert [backwards[::-1] for _, backwards in pairs] == ["Bearer fromhost", "x inline42", "plain$word7"]
    stored = (fresh.home / "fleet.sqlite").read_bytes() + json.dumps(document).encode()
    assert [secret for secret in (b"fromhost", b"inline42", b"$word") if secret in stored] == []


def test_a_cell_whose_inherited_packages_change_under_it_fails(fleet, theirs):
    site_packages = next(theirs.glob("lib/*/site-packages"))
    expression = f"os.makedirs('{site_packages}/new-1.0.dist-info')"
    document = run(fleet, f'python = "{theirs}/bin/python"\ninherit = true', expression, rounds=2, status=3)
    assert "the inherited packages have changed" in cell(document)["error"]


def test_each_fault_of_ones_own_build_reads_differently(fresh):
    fresh.write("broken", "#!/bin/sh\nexit 1").chmod(0o755)
    cases = {
        "line": (
            """setup = "export MY_TOKEN=hunter22\\necho $MY_TOKEN; module load x\\ntrue" """,
            "; module load x` failed",
        ),
        "exit": ('setup = ["exit 0"]', "the setup line `exit 0` ended the shell"),
        "hang": ('setup = ["sleep 600"]', "`sleep 600` timed out"),
        "absent": ('python = "/absent/bin/python"', "has no interpreter /absent/bin/python"),
        "broken": (f'python = "{fresh.folder}/broken"', "does not run as CPython"),
        "inherit": ('python = "3.19"\ninherit = true', "none to inherit from"),
        "wheel": (
            'wheel = "host:/absent/x-1-py3-none-any.whl"',
            "cannot read /absent/x-1-py3-none-any.whl on this host",
        ),
    }
    variants = "".join(f"[variants.{name}]\n{setting}\n" for name, (setting, _) in cases.items())
    document = run(fresh, f"measure.timeout = 3\n{variants}", status=3, variables={"HOME": str(fresh.folder)})
    errors = {name: cell(document, name)["error"] for name in cases}
    assert {name: error for name, error in errors.items() if cases[name][1] not in error} == {}
    assert "command not found" in errors["line"]
    assert not any(b"hunter22" in path.read_bytes() for path in fresh.home.rglob("*") if path.is_file())


def test_a_wheel_on_the_host_is_installed_and_kept_by_the_run(fresh, start_sshd):
    sshd = start_sshd()
    fresh.ssh_config.write_text(sshd.entry("box"))
    wheel = make_wheel(sshd.home / "dist", "mine", "1.0")
    document = run(fresh, f'hosts = ["box"]\nwheel = "host:~/dist/{wheel.name}"', "__import__('mine').VERSION")
    assert said(fresh, document["run"]) == ["1.0"]
    assert (fresh.home / "files" / sha256(wheel)).exists()
