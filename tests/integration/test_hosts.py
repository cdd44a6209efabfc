"""Tags, folders, commands that reach a machine, prompts, shipped Pythons, upkeep and the doctor, all on loopback."""

import asyncio
import contextlib
import os
import platform
import pty
import select
import shutil
import subprocess
import sys

import grpc

import fleet_agent
from fleet_coordinator.home import Home
from fleet_coordinator.store.store import Store
from fleet_deploy.deployer import enter_via
from fleet_deploy.link import Link
from fleet_deploy.shell import local_shell
from fleet_proto.errors import FleetError
from fleet_proto.protocol import PROBLEM_KEY
from fleet_proto.schema.agent_pb2 import Done
from fleet_proto.schema.agent_pb2_grpc import AgentServicer, add_AgentServicer_to_server
from fleet_proto.schema.records_pb2 import SavedHost
from tests.rig import openssh
from tests.rig.fleet import COMMAND, cell, host_states, is_alive, stop_agents, wait_for
from tests.rig.sshd import free_port
from tests.rig.wheels import make_wheel
from tests.rig.workloads import ONE_ROUND, SAY, SLEEP, said


def test_tags_select_hosts_and_hosts_stand_side_by_side(fresh, start_sshd):
    sshd = start_sshd()
    fresh.ssh_config.write_text(sshd.entry("a b c"))
    fresh("deploy", "a", "b", "--tag", "cloud")
    fresh("deploy", "c", "b", "--tag", "fast", "--untag", "cloud")
    assert {name: host["tags"] for name, host in host_states(fresh("hosts", "--json")).items()} == {
        "local": [],
        "a": ["cloud"],
        "b": ["fast"],
        "c": ["fast"],
    }
    fresh.write("bench.py", SLEEP)
    spec = f'hosts = ["tag:fast", "b"]\nworkload = "bench.py"\n{ONE_ROUND}'
    assert [cell["host"] for cell in fresh.run(spec)["cells"]] == ["b", "c"]
    assert [cell["host"] for cell in fresh.run(spec, "--tag", "cloud", "--dry-run")["cells"]] == ["a"]
    assert "did you mean `cloud`?" in fresh("hosts", "--tag", "clod", status=2).err
    text = fresh("hosts").out
    assert "local, a, b, c" in text
    assert all(fact in text for fact in ("page size", "numa nodes", "cgroup limits", "seccomp", "governor", "kernel"))
    assert list(host_states(fresh("undeploy", "--tag", "fast", "--json"))) == ["b", "c"]
    assert host_states(fresh("hosts", "a", "--json"))["a"]["status"] == "not deployed"


def test_undeploy_clears_every_folder_that_a_host_has_had_but_not_under_a_run(fresh, start_sshd):
    sshd, other = start_sshd(), fresh.folder / "it's $HOME; `else`where"
    other.mkdir()
    fresh.ssh_config.write_text(sshd.entry("box"))
    fresh("deploy", "box")
    assert str(other) in host_states(fresh("deploy", "box", "--folder", other, "--json"))["box"]["agent"]["folder"]

    fresh.write("bench.py", f"import time\ndef build():\n    open('{fresh.folder}/began', 'w')\n    time.sleep(600)")
    process = fresh.start("run", fresh.write("spec.toml", 'hosts = ["box"]\nworkload = "bench.py"'))
    wait_for((fresh.folder / "began").exists)
    assert "working for a run" in fresh("undeploy", "box", status=3).err
    process.terminate()
    fresh.finish(process, status=130)
    fresh("undeploy", "box")
    assert [*sshd.home.iterdir(), *other.iterdir()] == []


def test_another_version_is_deployed_beside_this_one_until_it_is_collected(fresh, start_sshd):
    sshd = start_sshd()
    fresh.ssh_config.write_text(sshd.entry("box"))
    newer = shutil.copytree(os.path.dirname(fleet_agent.__file__), fresh.folder / "newer" / "fleet_agent")
    (newer / "news.py").touch()
    ours = host_states(fresh("deploy", "box", "--json"))["box"]["agent"]
    theirs = host_states(fresh("deploy", "box", "--json", variables={"PYTHONPATH": str(newer.parent)}))["box"]["agent"]
    assert ours["version"] != theirs["version"]
    assert (ours["folder"], is_alive(ours["pid"]), is_alive(theirs["pid"])) == (theirs["folder"], True, True)

    assert host_states(fresh("gc", "box", "--json"))["box"]["freed_bytes"] > 20e6
    assert os.listdir(f"{ours['folder']}/agents") == [ours["version"]]
    wait_for(lambda: not is_alive(theirs["pid"]))
    # A version that has no agent there collects through the one that is.
    assert (
        host_states(fresh("gc", "box", "--json", variables={"PYTHONPATH": str(newer.parent)}))["box"]["status"]
        == "ready"
    )


# Stands between the coordinator and the shell, and flips one bit of the agent and one of a wheel.
DAMAGE = """
import os, subprocess, sys
shell = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, bufsize=0)
while data := os.read(0, 1 << 20):
    for name, mark in (("agent", b"\\x1f\\x8b\\x08"), ("wheel", b"PAYLOAD")):
        found = data.startswith(mark) if name == "agent" else b"'" + mark in data
        if found and not os.path.exists(f"{sys.argv[1]}/{name}"):
            open(f"{sys.argv[1]}/{name}", "w").close()
            place = data.index(mark) + 5
            data = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
    while data:
        data = data[shell.stdin.write(data) :]
shell.stdin.close()
shell.wait()
"""


def test_any_command_reaches_a_host_and_damaged_transfers_are_repeated(fresh):
    home, flipped = fresh.folder / "node", fresh.folder / "flipped"
    home.mkdir()
    flipped.mkdir()
    via = f"env HOME={home} {sys.executable} {fresh.write('damage.py', DAMAGE)} {flipped}"
    deployed = host_states(fresh("deploy", "node", "--via", via, "--json"))["node"]
    assert (deployed["status"], deployed["ssh"]) == ("ready", None)
    wait_for(lambda: not is_alive(deployed["agent"]["pid"]))
    assert host_states(fresh("hosts", "--json"))["node"]["status"] == "on demand"

    wheel = make_wheel(fresh.folder, "fragile", "1.0", "TEXT = 'PAYLOAD'")
    fresh.write("bench.py", SAY)
    spec = f"""hosts = ["node"]\nworkload = "bench.py"\nwheel = "{wheel.name}"
    params.expression = "__import__('fragile').TEXT"\n{ONE_ROUND}"""
    document = fresh.run(spec)
    assert (said(fresh, document["run"]), sorted(os.listdir(flipped))) == (["PAYLOAD"], ["agent", "wheel"])
    assert "transfer damaged" in fresh("logs", "last").out
    fresh("undeploy", "node")
    assert os.listdir(home) == []


def test_two_hosts_of_a_run_may_be_one_machine(fresh):
    (fresh.folder / "node").mkdir()
    fresh("deploy", "quick", "slow", "--via", f"env HOME={fresh.folder}/node")
    fresh.write("bench.py", SLEEP)
    spec = 'hosts = ["quick", "slow"]\nworkload = "bench.py"\nmeasure.budget = "1s"\nhost.quick.params.seconds = 0.06'
    assert fresh.run(spec)["status"] == "complete"


def test_a_login_that_never_answers_is_given_up(fresh, start_sshd):
    fresh.ssh_config.write_text(start_sshd(options=["ForceCommand cat >/dev/null"]).entry("stuck", ConnectTimeout=2))
    assert "its shell did not answer in 6 s" in fresh("deploy", "stuck", status=3).err
    assert "no closing quotation" in fresh("deploy", "node", "--via", "env 'A=b", status=2).err


def test_a_command_that_gives_no_shell_is_a_refused_job(fresh):
    text = fresh("deploy", "node", "--via", "echo 'no such partition' >&2; false", status=3).err
    assert "error: node: the job was refused" in text
    assert "│ no such partition" in text


def test_a_proxy_command_and_a_jump_host_are_followed(fresh, start_sshd):
    inner, jump = start_sshd("inner"), start_sshd("jump", options=["AllowTcpForwarding yes"])
    relay = f"{openssh.find('ssh') or 'ssh'} -F {fresh.ssh_config} -W %h:%p jump"
    entries = [jump.entry("jump"), inner.entry("inner"), inner.entry("jumped", ProxyJump="jump")]
    entries += [inner.entry("relayed", ProxyCommand=relay), jump.entry("barred", ProxyJump="inner")]
    fresh.ssh_config.write_text("".join(entries))
    found = host_states(fresh("deploy", "jumped", "relayed", "barred", "--json", status=3))
    assert [host["status"] for host in found.values()] == ["ready", "ready", "failed"]
    assert "the jump host cannot reach" in found["barred"]["error"]


def lock_key(sshd):
    subprocess.run([openssh.find("ssh-keygen"), "-qp", "-N", "open sesame", "-P", "", "-f", sshd.user_key], check=True)


def test_a_passphrase_and_an_unknown_key_are_asked_about_once_on_the_terminal(fresh, start_sshd):
    sshd = start_sshd()
    lock_key(sshd)
    sshd.known_hosts.unlink()
    fresh.ssh_config.write_text(sshd.entry("a b c"))
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(COMMAND, [COMMAND, "deploy", "a", "b", "c"], fresh.variables | {"TERM": "xterm"})
    screen = b""
    answers = {b"(yes/no)? ": b"yes\n", b"skip it): ": b"wrong\n", b"Wrong. ": b"open sesame\n"}
    with contextlib.suppress(OSError):  # The terminal closes with the command.
        while select.select([terminal], [], [], 60)[0]:
            screen += os.read(terminal, 4096)
            for prompt in [prompt for prompt in answers if prompt in screen]:
                os.write(terminal, answers.pop(prompt))
        os.kill(pid, 9)
    assert os.waitpid(pid, 0)[1] == 0, screen
    os.close(terminal)
    assert (screen.count(b"yes/no"), screen.count(b"Passphrase for"), b"sesame" in screen) == (1, 2, False)
    assert len(sshd.known_hosts.read_text().splitlines()) == 1


def test_with_nobody_to_ask_a_locked_key_is_a_refusal_that_says_so(fresh, start_sshd):
    sshd = start_sshd()
    lock_key(sshd)
    fresh.ssh_config.write_text(sshd.entry("box"))
    assert "`ssh-add`" in fresh.finish(fresh.start("deploy", "box", start_new_session=True), status=3).err


def test_a_python_that_the_host_lacks_is_shipped_from_conda_forge(fresh, start_sshd):
    sshd = start_sshd(variables={"PATH": f"{os.path.dirname(os.path.realpath(sys.executable))}:/usr/bin:/bin"})
    version = next(
        version for version in ("3.9", "3.8") if not shutil.which(f"python{version}", path="/usr/local/bin:/usr/bin")
    )
    fresh.ssh_config.write_text(sshd.entry("box"))
    fresh.write("bench.py", SAY)
    spec = f"""hosts = ["box"]\nworkload = "bench.py"\npython = "{version}"\nrequirements = ["markupsafe"]
    params.expression = "[sys.version[:3], __import__('markupsafe._speedups').__name__, __import__('sqlite3').__name__]"
    {ONE_ROUND}"""
    document = fresh.run(spec)
    assert said(fresh, document["run"]) == [[version, "markupsafe", "sqlite3"]]
    assert any("/pythons/" in library["path"] for library in cell(document, host="box")["libraries"])
    assert not list(sshd.home.glob(".fleet-agent/*/pythons/*/lib/libgomp*"))


def test_the_doctor_takes_each_step_and_names_the_one_that_fails(fresh, start_sshd):
    sshd = start_sshd()
    homeless = start_sshd("homeless", variables={"HOME": "/proc/absent"})
    fresh.ssh_config.write_text(sshd.entry("box") + sshd.entry("closed", Port=free_port()) + homeless.entry("homeless"))
    found = host_states(fresh("doctor", "box", "closed", "homeless", "--json", status=3))
    steps = {name: {check["step"]: check for check in host["checks"]} for name, host in found.items()}
    assert {check["status"] for check in list(steps["box"].values())[:7]} == {"ok"}
    assert found["box"]["noise"] > 0
    assert [check["status"] for check in steps["closed"].values()] == ["failed"] + ["skipped"] * 7
    assert "sshd" in steps["closed"]["login"]["repair"]
    assert [check["status"] for check in steps["homeless"].values()][:4] == ["ok", "ok", "failed", "skipped"]
    assert "fleet deploy homeless --folder /" in steps["homeless"]["folder"]["repair"]
    assert (fresh("runs", "--json").json["runs"], list(host_states(fresh("hosts", "--json")))) == ([], ["local", "box"])


def test_a_long_refusal_arrives_with_its_reason():
    problem = FleetError("the setup line failed", last_lines=["━" * 400] * 15).problem.SerializeToString()

    class Refusing(AgentServicer):
        async def Ping(self, request, context):
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, "no", ((PROBLEM_KEY, problem),))

    async def refusal():
        link, server = Link(await local_shell(), login=""), grpc.aio.server()
        add_AgentServicer_to_server(Refusing(), server)
        server.add_insecure_port(f"unix:{link._socket}")
        await server.start()
        try:
            return await link.stub.Ping(Done()).trailing_metadata()
        finally:
            await server.stop(None)
            await link.close()

    assert asyncio.run(refusal()).get(PROBLEM_KEY) == problem


def test_a_login_cannot_have_srun_label_or_redirect_the_link(monkeypatch):
    for name in ("SLURM_LABELIO", "SLURM_STDINMODE", "SLURM_STDOUTMODE"):
        monkeypatch.setenv(name, "1")

    async def variables():
        shell = await local_shell()
        try:
            await enter_via(shell, "env", lambda _: None)
            return await shell.run('echo "$SLURM_LABELIO$SLURM_STDINMODE$SLURM_STDOUTMODE/$SLURM_UNBUFFEREDIO"')
        finally:
            await shell.close()

    assert asyncio.run(variables()) == (0, "/1")


def test_a_survey_undoes_nothing_that_another_command_did_meanwhile(tmp_path):
    with contextlib.closing(Store(Home(tmp_path))) as store:
        store.save_host(SavedHost(name="retagged", tags=["new"]))
        store.save_host(SavedHost(name="unreached"))
        store.update_hosts(["retagged", "forgotten"], lambda host: host.machine_folders.append("/seen"))
        assert store.saved_hosts() == {
            "retagged": SavedHost(name="retagged", tags=["new"], machine_folders=["/seen"]),
            "unreached": SavedHost(name="unreached"),
        }


def test_a_run_fails_when_only_turns_out_to_exclude_the_architecture_of_every_host(fresh, start_sshd):
    fresh.ssh_config.write_text(start_sshd().entry("box"))
    other = "aarch64" if platform.machine() == "x86_64" else "x86_64"
    spec = fresh.write("spec.toml", f'command = "true"\nhosts = ["box"]\nonly = ["{other}"]')
    ran = fresh("run", spec, "--json", status=3)
    assert "`only` leaves nothing to run on any of the hosts" in ran.err
    assert ran.json["status"] == "partial"
    assert ran.json == fresh("show", "last", "--json").json


def test_undeploy_goes_on_if_the_agent_is_removed_while_it_is_being_stopped(fresh, start_sshd):
    sshd = start_sshd()
    fresh.ssh_config.write_text(sshd.entry("box"))
    fresh("deploy", "box")
    (start,) = sshd.home.glob(".fleet-agent/*/agents/*/start")
    stop_agents(sshd.home)
    # This is what `stop` meets when another name of the machine is undeployed first.
    start.write_text('[ "$1" = check ] || { rm "$0"; exit 1; }')
    assert host_states(fresh("undeploy", "box", "--json"))["box"]["status"] == "removed"
    assert not (sshd.home / ".fleet-agent").exists()
