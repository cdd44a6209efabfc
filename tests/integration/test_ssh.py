"""Deploying to, running on and leaving hosts behind a real sshd that allows no forwarding and has no SFTP."""

import os
import subprocess

import pytest

from tests.rig import openssh
from tests.rig.fleet import cell, host_states, is_alive, wait_for, warning_kinds
from tests.rig.sshd import free_port, make_key, public_key
from tests.rig.wheels import make_wheel
from tests.rig.workloads import ONE_ROUND, SAY, SLEEP, said


def test_deploy_hosts_and_undeploy(fresh, start_sshd):
    sshd = start_sshd("it's a $host")
    fresh.ssh_config.write_text(sshd.entry("box"))
    deployed = host_states(fresh("deploy", "mine", "--ssh", "box", "--json"))["mine"]
    assert (deployed["status"], deployed["arch"]) == ("ready", os.uname().machine)
    assert host_states(fresh("hosts", "--json"))["mine"] == deployed
    assert "mine" in fresh("hosts").out
    assert (sshd.home / ".fleet-agent").stat().st_mode & 0o077 == 0

    fresh("undeploy", "mine")
    wait_for(lambda: not is_alive(deployed["agent"]["pid"]))
    assert list(sshd.home.iterdir()) == []
    assert list(host_states(fresh("hosts", "--json"))) == ["local"]


def test_run_deploys_by_itself_and_compares_within_and_across_hosts(fresh, start_sshd, web):
    sshd = start_sshd()
    (sshd.home / ".bashrc").write_text("echo Welcome; printf 'no newline'; echo warning >&2")
    fresh.ssh_config.write_text(sshd.entry("box"))
    wheel = make_wheel(web.folder, "shipped", "1.0")
    fresh.write("bench.py", "import shipped\n" + SLEEP)
    document = fresh.run(f"""
        hosts = ["local", "box"]
        workload = "bench.py"
        wheel = "{web.url}/{wheel.name}"
        [variants.old]
        [variants.new.host.box]
        params.seconds = 0.02
        [measure]
        rounds = 8
    """)
    of_time = (each for each in document["comparisons"] if each["metric"] == "time")
    verdicts = {(c["kind"], c["candidate"]["host"], c["candidate"]["variant"]): c for c in of_time}
    for kind, primary in (("variant", True), ("host", False), ("interaction", False)):
        comparison = verdicts[kind, "box", "new"]
        assert (comparison["verdict"], comparison["primary"], comparison["paired"]) == ("slower", primary, primary)
    assert verdicts["variant", "local", "new"]["verdict"] in ("same", "inconclusive")
    assert "unpaired" in warning_kinds(document)
    assert cell(document, "new", "box")["packages"] == {"shipped": "1.0"}
    assert len(web.requests) == 1
    assert "new, relative to old" in fresh("show", "last").out
    assert host_states(fresh("hosts", "--json"))["box"]["status"] == "ready"


def test_hosts_work_in_parallel(fresh, start_sshd):
    """The first host is held at its login until the second has measured."""
    slow, quick = start_sshd("slow"), start_sshd("quick")
    gate = fresh.folder / "gate"
    (slow.home / ".bashrc").write_text(f"while [ ! -e {gate} ]; do sleep 0.05; done")
    fresh.ssh_config.write_text(slow.entry("slow") + quick.entry("quick"))
    fresh.write("bench.py", f"def build():\n    open({str(gate)!r}, 'w').close()\n    return int")
    document = fresh.run(f'hosts = ["slow", "quick"]\nworkload = "bench.py"\n{ONE_ROUND}')
    assert [cell["status"] for cell in document["cells"]] == ["ok", "ok"]


def test_the_agent_runs_on_python_3_7(fresh, start_sshd, old_python):
    sshd = start_sshd(variables={"PATH": f"{old_python('3.7').parent}:/usr/bin:/bin", "ON_HOST": "yes"})
    fresh.ssh_config.write_text(sshd.entry("kylin"))
    fresh.write("bench.py", SAY)
    spec = f"""
    workload = "bench.py"
    python = "3.7"
    pass_env = ["ON_HOST"]
    params.expression = "[sys.version_info[1], os.environ['ON_HOST']]"
    [variants.default]
    [variants.stuck]
    params.expression = "__import__('time').sleep(600)"
    {ONE_ROUND}timeout = 3"""
    document = fresh.run(spec, "--host", "kylin", status=3)
    # On a busy machine, the side that is stuck can make the other run again, whole.
    assert said(fresh, document["run"])[0] == [7, "yes"]
    assert "timed out" in cell(document, "stuck", "kylin")["error"]
    assert host_states(fresh("hosts", "--json"))["kylin"]["agent"]["python"].startswith("3.7.")


def test_a_key_in_the_ssh_agent_is_used_and_a_missing_identity_file_passed_over(fresh, start_sshd, tmp_path_factory):
    sshd = start_sshd()
    fresh.ssh_config.write_text(sshd.entry("box", IdentityFile="/absent/key"))
    socket = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen([openssh.find("ssh-agent"), "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_for(socket.exists)
            variables = {"SSH_AUTH_SOCK": str(socket)}
            subprocess.run([openssh.find("ssh-add"), "-q", sshd.user_key], env=variables, check=True)
            assert host_states(fresh("deploy", "box", "--json", variables=variables))["box"]["status"] == "ready"
        finally:
            agent.terminate()


def test_each_failed_login_reads_differently_and_spares_the_other_hosts(fresh, start_sshd):
    sshd = start_sshd()
    stranger = make_key(fresh.folder / "stranger")
    changed = fresh.write("changed", f"[127.0.0.1]:{sshd.port} {public_key(stranger)}\n")
    cases = {
        "refused": ({"IdentityFile": stranger}, "refused the login"),
        "unknown": ({"UserKnownHostsFile": fresh.folder / "absent"}, "is unknown: it offers ssh-ed25519 SHA256:"),
        "changed": ({"UserKnownHostsFile": changed}, "has changed"),
        "changed-new": ({"UserKnownHostsFile": changed, "StrictHostKeyChecking": "accept-new"}, "has changed"),
        "closed": ({"Port": free_port()}, "was refused"),
        # No resolver is asked about a name with an empty label.
        "nameless": ({"HostName": "no..such.invalid"}, "unknown host"),
    }
    fresh.ssh_config.write_text("".join(sshd.entry(name, **options) for name, (options, _) in cases.items()))
    fresh.write("bench.py", SLEEP)
    spec = fresh.write("spec.toml", f'hosts = {["local", *cases]}\nworkload = "bench.py"\n{ONE_ROUND}')
    outcome = fresh("run", spec, "--json", status=3)
    errors = {name: cell(outcome.json, host=name)["error"] for name in cases}
    assert {name: error for name, error in errors.items() if cases[name][1] not in error} == {}
    assert all(f"error: {name}: " in outcome.err for name in cases)
    assert (outcome.json["status"], cell(outcome.json)["status"]) == ("partial", "ok")
    assert list(host_states(fresh("hosts", "--json"))) == ["local"]
    assert not (sshd.home / ".fleet-agent").exists()


def test_a_configuration_that_ssh_takes_is_taken(fresh, start_sshd):
    sshd = start_sshd()
    rubbish, other = fresh.write("rubbish", "no key"), make_key(fresh.folder / "other")
    known = fresh.write("known", f"127.0.0.1 {public_key(other)}\n")
    included = fresh.write("included", sshd.entry("box # mine", Port=f"{sshd.port} # it's high", HostName=None))
    fresh.ssh_config.write_text(f"""
        Host other # Bob's box
            Port 2
        Host b?x
            HostName=127.0.0.1 # old
            ConnectTimeout 1m30s
            IdentityFile {rubbish}
            CertificateFile /absent
            UserKnownHostsFile {known}
            StrictHostKeyChecking accept-new
            Include {included}
    """)
    assert host_states(fresh("deploy", "box", "--json"))["box"]["status"] == "ready"


def test_accept_new_remembers_a_key(fresh, start_sshd):
    sshd = start_sshd()
    known = fresh.write("known", "a damaged line")
    fresh.ssh_config.write_text(sshd.entry("box", UserKnownHostsFile=known, StrictHostKeyChecking="accept-new"))
    fresh("deploy", "box")
    fresh.ssh_config.write_text(sshd.entry("box", UserKnownHostsFile=known))
    assert host_states(fresh("hosts", "--json"))["box"]["status"] == "ready"


@pytest.mark.parametrize("target", ["-oProxyCommand=x", "a;b", "$(x)", "a b", "host:99999", "ssh://-oProxyCommand=x"])
def test_a_target_that_a_shell_could_misread_is_refused(fresh, target):
    assert "is not a host that ssh takes" in fresh("deploy", "--", target, status=3).err
