"""The lab is what it claims to be, as plain ssh sees it. Else the tests that use it could pass for no reason."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.rig.fleet import is_alive, wait_for
from tests.rig.lab import Lab, unavailable
from tests.rig.paths import ROOT

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("rig")) as lab:
        yield lab


def ssh(lab, name, text, *options, input="", variables=None):
    command = ["ssh", "-F", lab.ssh_config, *options, name, text]
    variables = os.environ | (variables or {})
    return subprocess.run(command, input=input, env=variables, capture_output=True, text=True, timeout=60)


def test_hosts_are_separate_machines_without_a_way_out(lab):
    hosts = lab.add_many(["one", "two"])
    text = "uname -n; cat /etc/machine-id"
    assert len({word for host in hosts for word in ssh(lab, host.name, text).stdout.split()}) == 4
    assert ssh(lab, "one", "python3 -c 'import os; print(os.getuid() > 0)'").stdout == "True\n"
    assert ssh(lab, "one", f"test -e {__file__}").returncode == 1
    assert "default" not in hosts[0].run("ip route").stdout
    assert hosts[0].run("touch /home/tester/x", user=hosts[0].other_user).returncode == 1


@pytest.mark.parametrize("shell", ["tcsh", "fish"])
def test_a_login_has_the_shell_asked_for(lab, shell):
    lab.add(shell, shell=shell)
    done = ssh(lab, shell, "echo $version")
    assert (bool(done.stdout.strip()), done.stderr) == (True, "")


def test_a_host_behind_a_bastion_is_reached_only_through_it(lab):
    lab.add("inner", behind=lab.add("bastion"))
    assert ssh(lab, "inner", "uname -n").stdout == "inner\n"
    assert "refused" in ssh(lab, "inner", "true", "-oProxyJump=none").stderr


def test_a_password_is_the_only_way_in(lab, tmp_path):
    lab.add("locked", password="open sesame")
    (asker := tmp_path / "ask").write_text("#!/bin/sh\necho open sesame\n")
    asker.chmod(0o755)
    assert "denied (password)" in ssh(lab, "locked", "true", "-oBatchMode=yes").stderr
    assert ssh(lab, "locked", "true", variables={"SSH_ASKPASS": asker, "SSH_ASKPASS_REQUIRE": "force"}).returncode == 0


def test_a_home_can_be_shared_noexec_and_full(lab):
    small = lab.add("small", home_megabytes=4)
    strict = lab.add("strict", home=small.home, noexec_home=True)
    small.write("bin/hello", "#!/bin/sh\n", 0o755)
    assert (small.run("bin/hello").returncode, strict.run("bin/hello").returncode) == (0, 126)
    assert strict.run("cp bin/hello /scratch && /scratch/hello").returncode == 0
    small.fill_disk()
    assert "No space" in strict.run("cp bin/hello copy").stderr
    small.free_disk()
    assert strict.run("cp bin/hello copy").returncode == 0


def test_faults_are_silent_and_a_reboot_ends_everything(lab):
    host, read_boot_id = lab.add("frail"), "cat /proc/sys/kernel/random/boot_id"
    boot_id = host.run(f"setsid sleep 600 >/dev/null 2>&1 & {read_boot_id}").stdout
    wait_for(lambda: [command for _, command in host.processes()] == ["sleep 600"])
    for fail, mend in ((host.cut, host.heal), (host.power_off, host.power_on)):
        fail()
        assert "timed out" in ssh(lab, "frail", "true", "-oConnectTimeout=1").stderr
        mend()
        assert ssh(lab, "frail", "true").returncode == 0
    host.reboot()
    assert host.processes() == []
    assert ssh(lab, "frail", read_boot_id).stdout not in ("", boot_id)


def test_a_bare_host_has_no_python(lab):
    lab.add("bare", kind="no-python")
    text = "find / -path /proc -prune -o -path /sys -prune -o -iname '*python*' -print; uname -n"
    assert ssh(lab, "bare", text).stdout == "bare\n"


def test_slurm_runs_queues_and_refuses_jobs(lab):
    cluster = lab.add_slurm("cluster")
    assert ssh(lab, "cluster", "srun --unbuffered sh", input="id -un\n").stdout == "tester\n"
    assert "nvalid partition" in cluster.run("srun --partition=none true").stderr
    jobs = [subprocess.Popen([*cluster.prefix, "srun", "sleep", "600"], stdin=subprocess.DEVNULL) for _ in range(2)]
    wait_for(lambda: sorted(cluster.run("squeue -h -o %t").stdout.split()) == ["PD", "R"])
    for job in jobs:
        job.kill()
        job.wait()
    wait_for(lambda: not cluster.run("squeue -h").stdout and not cluster.processes())


def test_a_lab_ends_with_the_process_that_made_it(tmp_path):
    script = (
        "import sys; from tests.rig.lab import Lab\n"
        "with Lab(sys.argv[1]) as lab:\n"
        "    print(lab.add('orphan', home_megabytes=1).pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], cwd=ROOT, **pipes) as owner:
        sshd = int(owner.stdout.readline())
        owner.kill()
    wait_for(lambda: not is_alive(sshd) and str(tmp_path) not in Path("/proc/mounts").read_text())
