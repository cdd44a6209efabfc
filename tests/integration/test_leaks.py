"""Credentials reach the trials, and nothing that fleet stores or shows."""

import hashlib
import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.rig.credentials import Credentials, all_that_is_shown, leaks, members
from tests.rig.fleet import Fleet, cell, stop_agents
from tests.rig.paths import DATA
from tests.rig.web import Web
from tests.rig.wheels import make_wheel

ONCE = "measure = { rounds = 1, profile = false }\n"
# The first release's store of a run that `Credentials.plant` had prepared, with what was planted in planted.json.
STORED_IN_CLEAR = DATA / "stored-in-clear.tar.gz"


def records(fleet):
    """All of the home but the shipped files, which a rerun needs as they are."""
    paths = [*fleet.home.glob("*.sqlite*"), *fleet.home.glob("agent/**/*.log")]
    return {str(path): path.read_bytes() for path in paths}


def variables_of(fleet, run, variant="default"):
    return cell(fleet("show", run, "--json", status=None).json, variant)["variables"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    fleet, credentials = Fleet(tmp_path_factory.mktemp("planted")), Credentials(seed=14)
    login = f"ada:{credentials.new('password, before its /', 8)}/{credentials.new('password, after its /', 8)}"
    web, guarded = Web(fleet.folder / "served"), Web(fleet.folder / "guarded", login)
    url = f"{guarded.url}/{make_wheel(guarded.folder, 'guarded', '1.0').name}".replace("://", f"://{login}@")
    fleet.digests, fleet.planted = credentials.plant(fleet, web, url), credentials.planted
    fleet.first = fleet("run", "spec.toml", "--json", status=3)
    fleet.id = fleet.first.json["run"]
    yield fleet
    web.stop()
    guarded.stop()
    stop_agents(fleet.folder)


def test_planted_credentials_reach_the_trials_and_no_record_log_report_or_archive(planted):
    shown = all_that_is_shown(planted, planted.id)
    assert set(re.findall(r"digest (\w+)", shown[f"logs {planted.id}"])) == set(planted.digests)
    assert [each["error"] is None for each in planted.first.json["cells"]] == [True, True, False]
    shown |= {"run": planted.first.out + planted.first.err, "dry run": planted("run", "spec.toml", "--dry-run").out}
    planted("show", planted.id, "--save", "saved", status=None)
    shown |= {str(path): path.read_bytes() for path in planted.folder.glob("saved/*/collected/out.txt")}
    assert leaks(planted.planted, shown | records(planted)) == []


def test_a_rerun_gives_the_trials_the_same_credentials(planted):
    again = planted("rerun", planted.id, "--json", status=3).json["run"]
    assert set(re.findall(r"digest (\w+)", planted("logs", again).out)) == set(planted.digests)
    assert leaks(planted.planted, records(planted)) == []


def test_an_archive_lacks_the_files_of_credentials_and_a_rerun_says_what_it_needs(planted, fresh):
    notes = planted("export", planted.id, "--wheels", "-o", fresh.folder / "run.fleet").err
    assert "conf/.env, conf/.env.production, conf/.netrc, conf/keys/deploy, conf/keys/id_ed25519" in notes
    held = b"".join(members(fresh.folder / "run.fleet").values())
    assert hashlib.sha256((planted.folder / "conf/.env").read_bytes()).hexdigest().encode() not in held
    assert b"batch: 64\naws: <secret:" in held

    fresh("import", "run.fleet")
    sets = []
    given = {"args": '["--token", "t0ken-of-mine", "--api-key=k3y-of-mine", "--batch", "64"]'}
    while (refusal := fresh("rerun", planted.id, *sets, status=None)).status == 2:
        key = re.search(r"--set ([\w.]+)=", refusal.err)[1]
        assert not any(word.startswith(f"{key}=") for word in sets)
        sets += ["--set", f"{key}={given.get(key, 'one-0f-mine')}"]
    asked = {word.partition("=")[0] for word in sets[1::2]}
    assert asked == {"env.PGPASSWORD", "env.WANDB_APIKEY", "params.api_key", "params.db.password", "args"}
    assert "The archive lacks conf/.env, " in refusal.err


def test_an_anonymous_archive_has_no_id_of_the_machine(planted, fresh):
    (folder,) = (planted.home / "agent").glob("*-*")
    ids = {"folder": folder.name[-8:], "boot": Path("/proc/sys/kernel/random/boot_id").read_text().strip()}
    planted("export", planted.id, "-o", fresh.folder / "plain.fleet")
    planted("export", planted.id, "--anonymous", "-o", fresh.folder / "anonymous.fleet")
    assert {place for place, _ in leaks(ids, members(fresh.folder / "plain.fleet"))} == set(ids)
    assert leaks(ids, members(fresh.folder / "anonymous.fleet")) == []
    fresh("import", "anonymous.fleet")
    assert len(fresh("show", "last", "--json", status=None).json["cells"]) == 3


def test_a_run_that_was_stored_in_clear_is_masked_as_it_is_read(tmp_path):
    fleet = Fleet(tmp_path)
    shutil.unpack_archive(STORED_IN_CLEAR, fleet.home, filter="data")
    planted = json.loads((fleet.home / "planted.json").read_text())
    assert len({place for place, _ in leaks(planted, records(fleet))}) > 20
    shown = all_that_is_shown(fleet, "last")
    assert leaks(planted, shown | {"index": (fleet.home / "index.sqlite").read_bytes()}) == []
    assert "size = 1024" in shown["report last --format markdown -o -"]
    (machine,) = set(re.findall(rb"/agent/[\w-]+-([0-9a-f]{8})", records(fleet)[str(fleet.home / "fleet.sqlite")]))
    assert leaks({"machine": machine.decode()}, members(tmp_path / "anonymous.fleet")) == []


def test_explain_moves_a_secret_param_without_showing_it(fleet):
    credentials = Credentials(seed=2)
    fast, slow = credentials.new("fast"), credentials.new("slow")
    seconds = f"0.001 if api_key.startswith({fast[:3]!r}) else 0.01"
    fleet.write("bench.py", f"import time\ndef build(api_key):\n    return lambda: time.sleep({seconds})")
    spec = f"""workload = "bench.py"
        measure.profile = false
        variants = {{ a.params.api_key = "{fast}", b.params.api_key = "{slow}" }}
        """
    run = fleet.run(spec)["run"]
    (fleet.folder / "spec.toml").unlink()
    assert "--set params.api_key=VALUE" in fleet("explain", run, status=2).err
    done = fleet("explain", run, "--set", f"params.api_key={fast}", "--set", f"params.api_key={slow}")
    assert "because params.api_key" in done.out
    assert leaks(credentials.planted, all_that_is_shown(fleet, run) | {"explain": done.out + done.err}) == []


def test_a_via_commands_secret_is_not_in_the_error_of_a_run(fresh):
    credentials = Credentials(seed=3)
    (fresh.folder / "works").touch()
    fresh("deploy", "node", "--via", f"sh -c 'test -e {fresh.folder}/works && sh' --token {credentials.new('via')}")
    (fresh.folder / "works").unlink()
    done = fresh("run", fresh.write("spec.toml", 'command = "true"'), "--host", "node", status=3)
    assert "--token <secret:" in done.out + done.err
    assert leaks(credentials.planted, all_that_is_shown(fresh, "last") | {"run": done.out + done.err}) == []


def test_of_a_logins_variables_only_those_that_bear_on_speed_keep_their_values(fresh):
    exported = "PGPASSWORD=postgres PGUSER=postgres TEAM=blue SHARD=1 OMP_PROC_BIND=close MALLOC_ARENA_MAX=2"
    fresh.write("login/.profile", f"export {exported}")
    fresh.write("other.sh", "export SHARD=2")
    fresh.variables["HOME"] = str(fresh.folder / "login")
    spec = f"""{ONCE}command = "true"
        variants.a.setup = ["export MODE=fast"]
        variants.b = {{ setup = [". {fresh.folder}/other.sh"], env.TEAM = "blue" }}
        """
    run = fresh.run(spec)["run"]
    a, b = (variables_of(fresh, run, variant) for variant in "ab")
    assert [a[name] for name in ("OMP_PROC_BIND", "MALLOC_ARENA_MAX", "MODE")] == ["close", "2", "fast"]
    assert {name for name in {*a, *b} if a.get(name) != b.get(name)} == {"MODE", "SHARD"}
    assert all(a[name].startswith("<secret:") for name in ("PGPASSWORD", "PGUSER", "SHARD"))
    assert a["PGPASSWORD"] != a["PGUSER"]

    # Only a salt that is in no record confirms a guess.
    def confirms(salt):
        return hashlib.sha256(f"{salt}PGPASSWORD=postgres".encode()).hexdigest()[:12] in a["PGPASSWORD"]

    with closing(sqlite3.connect(fresh.home / "fleet.sqlite")) as database:
        assert not any(confirms(value) for (value,) in database.execute("SELECT value FROM meta"))
    salt = (fresh.home / "host-salt").read_text()
    assert confirms(salt)
    assert leaks({"salt": salt, "password": "postgres"}, records(fresh)) == []
    assert variables_of(fresh, fresh.run(spec)["run"], "a") == a


def test_each_cell_keeps_its_own_compile_caches_unless_the_spec_shares_one(fleet):
    names = "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"
    fleet.write("login/.profile", "".join(f"export {name}=/shared/cache\n" for name in names))
    spec = f"""{ONCE}command = "echo caches {" ".join(f"${name}" for name in names)}"
        setup = ["true"]
        variants = {{ a = {{}}, b = {{}}, asked.pass_env = ["TRITON_CACHE_DIR"] }}
        """
    run = fleet.run(spec, variables={"HOME": str(fleet.folder / "login")})["run"]
    a, b, asked = (
        re.search(r"caches (/.*)", fleet("logs", run, "--variant", variant).out)[1].split()
        for variant in ("a", "b", "asked")
    )
    assert len({*a, *b, *asked}) == 9
    assert [folder for folder in (*a, *b, *asked) if folder == "/shared/cache"] == [asked[0]]


def test_a_failing_setup_line_shows_none_of_the_logins_credentials(fleet):
    credentials = Credentials(seed=1)
    fleet.write("login/.profile", f"export FROBNICATOR={credentials.new('login')} MYSQL_PWD=swordfish")
    spec = fleet.write("spec.toml", f'{ONCE}command = "true"\nsetup = ["echo no $FROBNICATOR $MYSQL_PWD; false"]')
    done = fleet("run", spec, status=3, variables={"HOME": str(fleet.folder / "login")})
    assert "no <secret:" in done.out + done.err
    assert leaks(credentials.planted | {"word": "swordfish"}, {"run": done.out + done.err}) == []


@pytest.mark.parametrize("password", ["Zq7xw/Kp3mv", "Zq7xw#Kp3mv", "Zq7xw@Kp3mv?"])
def test_an_index_password_with_any_character_works_and_is_in_no_error(fresh, password):
    web = Web(fresh.folder / "index", f"ada:{password}")
    make_wheel(web.folder / "guarded", "guarded", "1.0")
    spec = f'{ONCE}command = "true"\nindex_url = "{web.url.replace("://", f"://ada:{password}@")}"\n'
    spec += 'variants = { a.requirements = ["guarded"], b.requirements = ["absent"] }'
    done = fresh("run", fresh.write("spec.toml", spec), "--json", status=3)
    web.stop()
    assert (cell(done.json, "a")["packages"], "absent" in cell(done.json, "b")["error"]) == ({"guarded": "1.0"}, True)
    outputs = {"run": done.out + done.err, "logs": fresh("logs", "last").out, **records(fresh)}
    assert leaks({"start": "Zq7xw", "end": "Kp3mv"}, outputs) == []


def test_a_setting_that_is_no_secret_leaves_the_script_and_its_output_whole(fleet):
    script = 'import os,time\nsize = 1024\nprint(size, "tok/s", "time")\n'
    fleet.write("job.py", script)
    spec = f"""{ONCE}script = "job.py"
        env = {{ MAX_TOKEN = 1024, SORT_KEY = "time", DB_PASSWORD = "size" }}
        metrics.r = {{ pattern = "([0-9]+) tok/s", better = "higher" }}
        """
    run = fleet.run(spec)["run"]
    fleet("export", run, "-o", "run.fleet")
    assert script.encode() in members(fleet.folder / "run.fleet").values()
    assert script.strip() in fleet("report", run, "--format", "markdown").out
    assert "1024 tok/s time" in fleet("logs", run).out
    assert variables_of(fleet, run)["MAX_TOKEN"] == "1024"
