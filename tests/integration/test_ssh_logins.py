"""Where `ssh HOST true` logs in to a real sshd, fleet does, and where ssh distrusts a host, so does fleet."""

import os
import re
import sys
from pathlib import Path

import asyncssh
import pytest

from fleet_deploy.ssh.config import ssh_settings
from fleet_deploy.ssh.credentials import LoginRefused, asks_for_the_password
from fleet_proto.errors import FleetError
from tests.rig import logins, openssh
from tests.rig.fleet import cell, is_alive, wait_for
from tests.rig.logins import call, program
from tests.rig.sshd import free_port, make_key, public_key
from tests.rig.workloads import ONE_ROUND, SLEEP

# Harmless, and only the `ssh` program can honour it.
PIPED = "RevokedHostKeys /dev/null\n"


@pytest.fixture
def user(tmp_path, monkeypatch):
    return logins.User(tmp_path, monkeypatch)


@pytest.fixture
def sockets(tmp_path_factory):
    """A folder whose path is short enough."""
    return tmp_path_factory.mktemp("s")


@pytest.fixture(params=["asyncssh", "no ssh", "pipe"])
def configure(request, user):
    """Writes the configuration, for each of the three ways in which fleet logs in."""

    def write(text):
        user.config.write_text(PIPED + text if request.param == "pipe" else text)
        if request.param == "no ssh":
            user.uninstall_ssh()

    return write


def lock(user, key):
    user.keygen("-p", "-a", "1", "-N", "open sesame", "-P", "", "-f", key)


def trusting_an_authority(user, start_sshd):
    authority = make_key(user.folder / "authority")
    return authority, start_sshd(options=[f"TrustedUserCAKeys {authority}.pub", "AuthorizedKeysFile none"])


def with_a_host_certificate(user, start_sshd, principal="127.0.0.1"):
    authority, key = make_key(user.folder / "authority"), make_key(user.folder / "certified")
    certificate = user.certify(key, authority, principal, "-h")
    return authority, key, start_sshd(options=[f"HostKey {key}", f"HostCertificate {certificate}"])


def test_a_locked_key_with_a_certificate_is_unlocked_once(user, start_sshd, configure):
    authority, sshd = trusting_an_authority(user, start_sshd)
    user.certify(sshd.user_key, authority)
    lock(user, sshd.user_key)
    configure(sshd.entry("a b"))
    user.answers = ["wrong", "open sesame"]
    user.log_in("a", "b")
    assert len(user.asked) == 2
    assert user.piped == (PIPED in user.config.read_text())


def test_a_certificate_file_goes_with_a_key_that_only_the_agent_has(user, start_sshd, sockets):
    authority, sshd = trusting_an_authority(user, start_sshd)
    with logins.ssh_agent(sockets / "a", [sshd.user_key]):
        certificate = user.certify(sshd.user_key, authority).rename(user.folder / "box.cert")
        options = {"IdentityFile": "/absent", "IdentityAgent": sockets / "a"}
        user.config.write_text(sshd.entry("box", CertificateFile=certificate.with_name("%n.cert"), **options))
        assert user.ssh_logs_in("box")
        user.log_in("box")
    assert not user.piped


def test_a_key_that_the_agent_keeps_to_one_host_comes_before_any_password(user, start_sshd, sockets):
    sshd, hosts = start_sshd(options=["PasswordAuthentication yes"]), user.folder / "hosts"
    hosts.write_text(f"127.0.0.1 {public_key(sshd.host_key)}\n")
    with logins.ssh_agent(sockets / "a", ["-H", hosts, "-h", "127.0.0.1", sshd.user_key]):
        lock(user, sshd.user_key)
        user.config.write_text(sshd.entry("box", IdentityAgent=sockets / "a"))
        assert user.ssh_logs_in("box")
        user.log_in("box")
    assert not user.asked


def test_a_new_host_with_a_certificate_is_remembered_by_its_plain_key(user, start_sshd, configure):
    _, _, sshd = with_a_host_certificate(user, start_sshd)
    sshd.known_hosts.unlink()
    configure(sshd.entry("box", HashKnownHosts="yes"))
    user.answers = ["yes"]
    user.log_in("box")
    assert "SHA256:" in user.asked[0]
    assert "127.0.0.1" not in sshd.known_hosts.read_text()
    assert user.ssh_logs_in("box")
    assert user.piped == (PIPED in user.config.read_text())


@pytest.mark.parametrize(
    ("principal", "more", "trusted"),
    [
        ("127.0.0.1", "", True),
        ("another", "", False),
        ("another", "[127.0.0.1]:{port} {key}", True),
        ("127.0.0.1", "@revoked * {key}", False),
    ],
)
def test_a_host_certificate_counts_as_it_does_for_ssh(user, start_sshd, principal, more, trusted):
    authority, key, sshd = with_a_host_certificate(user, start_sshd, principal)
    more = more.format(port=sshd.port, key=public_key(key))
    sshd.known_hosts.write_text(f"@cert-authority * {public_key(authority)}\n{more}\n")
    user.config.write_text(sshd.entry("box", StrictHostKeyChecking="yes"))
    assert user.ssh_logs_in("box") == trusted
    if trusted:
        user.log_in("box")
    else:
        with pytest.raises(LoginRefused, match="host key"):
            user.log_in("box")


@pytest.mark.parametrize("how", ["marker", "file", "changed on this port"])
def test_a_key_that_ssh_distrusts_is_refused(user, start_sshd, configure, how):
    sshd, other = start_sshd(), user.folder / "other_hosts"
    name, key = f"[127.0.0.1]:{sshd.port}", public_key(sshd.host_key)
    options = {"StrictHostKeyChecking": "accept-new", "GlobalKnownHostsFile": other}
    if how == "marker":
        sshd.known_hosts.write_text(f"@revoked {name} {key}\n")
    elif how == "changed on this port":
        sshd.known_hosts.write_text(f"{name} {public_key(sshd.user_key)}\n")
        other.write_text(f"127.0.0.1 {key}\n")
    configure((f"RevokedHostKeys {sshd.host_key}.pub\n" if how == "file" else "") + sshd.entry("box", **options))
    if how == "file":
        user.config.write_text(user.config.read_text().replace(PIPED, ""))
    assert not user.ssh_logs_in("box")
    with pytest.raises(FleetError, match=r"host key|RevokedHostKeys"):
        user.log_in("box")
    assert "Accepted" not in (sshd.folder / "sshd.log").read_text()


@pytest.mark.parametrize("named", ["the key", "its public half"])
def test_of_many_keys_in_the_agent_the_one_that_is_named_goes_first(user, start_sshd, sockets, monkeypatch, named):
    sshd = start_sshd(options=["MaxAuthTries 2"])
    others = [make_key(user.folder / f"key{number}") for number in range(8)]
    monkeypatch.setenv("SSH_AUTH_SOCK", str(sockets / "a"))
    with logins.ssh_agent(sockets / "a", [*others, sshd.user_key]):
        lock(user, sshd.user_key)
        file = sshd.user_key if named == "the key" else f"{sshd.user_key}.pub"
        os.chmod(file, 0o600)
        user.config.write_text(sshd.entry("box", IdentityFile=file))
        assert user.ssh_logs_in("box")
        user.log_in("box")
    assert (user.asked, user.piped) == ([], False)


@pytest.mark.parametrize(
    "match",
    [
        "final host 127.0.0.1",
        "canonical all\nMatch final",
        'exec "test %n = box"',
        "originalhost box !localuser nobody",
    ],
)
def test_match_blocks_apply(user, start_sshd, match):
    sshd = start_sshd()
    user.config.write_text(sshd.entry("box", Port=None) + f"Match {match}\nPort {sshd.port}\n")
    assert ssh_settings("box").port == sshd.port
    user.log_in("box")
    assert not user.piped


def test_a_match_keyword_that_asyncssh_lacks(user, start_sshd, monkeypatch):
    recent = openssh.recent_ssh() or pytest.skip("`Match version` takes OpenSSH 10, which `make test` gets")
    monkeypatch.setenv("PATH", f"{os.path.dirname(recent)}:{os.environ['PATH']}")
    sshd = start_sshd()
    user.config.write_text(sshd.entry("box", Port=None) + f"Match version *\nPort {sshd.port}\n")
    with pytest.raises(ValueError, match="Invalid match condition"):
        asyncssh.SSHClientConnectionOptions(config=[user.config], host="box")
    user.log_in("box")


def test_the_system_s_configuration_and_canonical_names(user, start_sshd, fresh):
    if user.ssh != "/usr/bin/ssh":
        pytest.skip("this ssh may keep its system configuration elsewhere")
    sshd, etc, home = start_sshd(), user.folder / "etc_ssh", user.folder / "nobody's home"
    hosts = fresh.write("hosts", "127.0.0.1 localhost box.cluster.test box.cluster.test.\n")
    lookups = fresh.write("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    sshd.known_hosts.write_text(f"[box.cluster.test]:{sshd.port} {public_key(sshd.host_key)}\n")
    fresh.write(
        "etc_ssh/ssh_config",
        "CanonicalizeHostname yes\nCanonicalDomains cluster.test\nCanonicalizeFallbackLocal no\n"
        "Ciphers aes256-ctr,chacha20-poly1305@openssh.com\nKexAlgorithms -diffie-hellman-*\n"
        + sshd.entry("*.cluster.test", HostName=None),
    )
    mounts = {"/etc/ssh": etc, "/etc/hosts": hosts, "/etc/nsswitch.conf": lookups}
    if (own := Path("~root/.ssh").expanduser()).exists():
        home.mkdir()
        mounts[str(own)] = home
    del fresh.variables["FLEET_SSH_CONFIG"]
    script = """if True:
        import asyncio
        from fleet_deploy.ssh import credentials, login
        async def visit(host):
            try:
                shell = await login.ssh_shell(host, credentials.Credentials(credentials.ask_nobody), print)
            except Exception as error:
                return print(error)
            print(await shell.run("echo here"))
            await shell.close()
        asyncio.run(visit("box"))
        asyncio.run(visit("absent"))"""
    said = call(*logins.with_mounts(mounts), sys.executable, "-c", script, env=fresh.variables)
    assert said.startswith("(0, 'here')\nunknown host: the name absent does not resolve")
    assert not user.piped


def test_a_key_exchange_that_only_ssh_has_needs_no_setting(user, start_sshd):
    sshd = start_sshd(options=["KexAlgorithms sntrup761x25519-sha512@openssh.com"])
    user.config.write_text(sshd.entry("box"))
    user.log_in("box")


def test_a_smart_card(user, start_sshd, monkeypatch):
    tool, provider = program("softhsm2-util"), "/usr/lib/softhsm/libsofthsm2.so"
    if not os.path.exists(provider):
        pytest.skip("SoftHSM is not where Debian puts it")
    sshd, key = start_sshd(), asyncssh.generate_private_key("ecdsa-sha2-nistp256")
    key.write_private_key(user.folder / "card.pem", "pkcs8-pem")
    key.write_public_key(f"{sshd.user_key}.pub")
    (user.folder / "tokens").mkdir()
    (user.folder / "softhsm.conf").write_text(f"directories.tokendir = {user.folder}/tokens\n")
    monkeypatch.setenv("SOFTHSM2_CONF", str(user.folder / "softhsm.conf"))
    call(tool, "--init-token", "--free", "--label", "card", "--pin", "1234", "--so-pin", "5678")
    call(tool, "--import", user.folder / "card.pem", "--token", "card", "--label", "key", "--id", "01", "--pin", "1234")
    user.config.write_text(sshd.entry("box", IdentityFile="/absent", PKCS11Provider=provider))
    user.answers = ["1234"]
    user.log_in("box")
    assert ["PIN" in prompt for prompt in user.asked] == [True]


def test_a_security_key(user, start_sshd):
    sshd, provider, key = start_sshd(), logins.compiled("security_key", user.folder), user.folder / "token"
    user.keygen("-t", "ed25519-sk", "-w", provider, "-a", "1", "-N", "open sesame", "-f", key)
    Path(f"{key}.pub").rename(f"{sshd.user_key}.pub")
    user.config.write_text(sshd.entry("box", IdentityFile=key, SecurityKeyProvider=provider))
    user.answers = ["wrong", "open sesame"]
    user.log_in("box")
    assert len(user.asked) == 2


def test_kerberos_comes_before_any_password(user, start_sshd, monkeypatch):
    with logins.kerberos(user.folder) as variables:
        options = ["GSSAPIAuthentication yes", "GSSAPIStrictAcceptorCheck no", "PasswordAuthentication yes"]
        sshd = start_sshd(options=options, prefix=["env", *map("=".join, variables.items())])
        user.config.write_text(sshd.entry("box", IdentityFile="/absent", GSSAPIAuthentication="yes"))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        user.log_in("box")
    assert "Accepted gssapi-with-mic" in (sshd.folder / "sshd.log").read_text()
    assert user.asked == []


@pytest.mark.parametrize(("prompt", "sent"), [("Password + OTP:", ["right1", "right2"]), ("Password:", ["right1"] * 2)])
def test_only_a_plain_password_is_used_again(user, start_sshd, configure, prompt, sent):
    arguments, received = logins.prompting(user.folder, prompt)
    configure(start_sshd(**arguments).entry("a b"))
    user.answers = ["right1", "right2"]
    user.log_in("a", "b")
    assert sorted(received.read_text().split()) == sent


@pytest.mark.parametrize(
    "prompt",
    ["Password+OTP: ", "Password (with token): ", "Password for me + code:", "Password & YubiKey:", "Passcode:"],
)
def test_a_prompt_for_more_than_the_password_is_told_apart(prompt):
    assert not asks_for_the_password(prompt)
    assert asks_for_the_password("Password for me@EXAMPLE.TEST: ")


@pytest.mark.parametrize("why", ["nobody answers", "the host's key has changed"])
def test_no_password_is_sent_when(user, start_sshd, configure, why):
    arguments, received = logins.prompting(user.folder, "Password:")
    sshd = start_sshd(**arguments)
    if why != "nobody answers":
        sshd.known_hosts.write_text(f"[127.0.0.1]:{sshd.port} {public_key(sshd.user_key)}\n")
        user.answers = ["right"]
    configure(sshd.entry("box", StrictHostKeyChecking="no"))
    with pytest.raises(LoginRefused, match="refused the login"):
        user.log_in("box")
    assert received.read_text() == ""


def test_a_run_goes_through_the_user_s_master_where_no_new_login_could(user, start_sshd, sockets, fresh):
    sshd = start_sshd()
    user.config.write_text(sshd.entry("box", ControlPath=sockets / "%n", RemoteCommand="tmux", RequestTTY="force"))
    with logins.running(user.ssh, "-F", user.config, "-oRemoteCommand=none", "-MN", "box") as master:
        wait_for((sockets / "box").exists)
        Path(f"{sshd.user_key}.pub").write_text("")
        fresh.write("bench.py", SLEEP)
        assert cell(fresh.run(f'hosts = ["box"]\nworkload = "bench.py"\n{ONE_ROUND}'), host="box")["status"] == "ok"
        assert master.poll() is None


def test_a_lasting_master_that_fleet_starts_spares_later_codes(user, start_sshd, sockets):
    arguments, received = logins.prompting(user.folder, "Password + OTP:")
    options = {"ControlMaster": "auto", "ControlPath": sockets / "m", "ControlPersist": 30}
    user.config.write_text(start_sshd(**arguments).entry("a b", **options))
    user.answers = ["right1"]
    try:
        user.log_in("a", "b")
        user.log_in("a")
        assert user.ssh_logs_in("b")
    finally:
        call(user.ssh, "-F", user.config, "-O", "exit", "a")
    assert received.read_text().split() == ["right1"]


def test_a_job_that_is_queued_behind_the_pipe_ends_with_the_command(user, start_sshd, fresh):
    sshd, pid = start_sshd(), user.folder / "pid"
    user.config.write_text(PIPED + sshd.entry("box"))
    process = fresh.start("deploy", "node", "--ssh", "box", "--via", f"sh -c 'echo $$ >{pid}; exec sleep 60'")
    job = int(wait_for(lambda: pid.exists() and pid.read_text()))
    process.terminate()
    fresh.finish(process)
    wait_for(lambda: not is_alive(job), 30)


def test_each_failure_reads_differently_however_fleet_logs_in(user, start_sshd, configure):
    sshd, gate = start_sshd(), start_sshd("gate", options=["AllowTcpForwarding yes"])
    changed = user.folder / "changed"
    changed.write_text(f"[127.0.0.1]:{sshd.port} {public_key(sshd.user_key)}\n")
    cases = {
        "refused": ({"IdentityFile": gate.user_key}, "refused the login"),
        "unknown": ({"UserKnownHostsFile": "/dev/null"}, "is unknown: it offers .*SHA256:"),
        "strict": ({"UserKnownHostsFile": "/dev/null", "StrictHostKeyChecking": "yes"}, "is unknown"),
        "changed": ({"UserKnownHostsFile": changed}, "has changed: it offers .*SHA256:.*/changed"),
        "closed": ({"Port": free_port()}, "^the connection to .* was refused"),
        "nameless": ({"HostName": "no..such.invalid"}, "unknown host"),
        "barred": ({"ProxyJump": "box"}, "the jump host cannot reach"),
        "cut-off": ({"ProxyJump": "closed"}, "at the jump host: the connection to .* was refused"),
    }
    entries = [sshd.entry(name, **options) for name, (options, _) in cases.items()]
    configure("".join([*entries, sshd.entry("box"), gate.entry("gate"), sshd.entry("inner", ProxyJump="gate")]))
    user.log_in("inner")
    for name, (_, message) in cases.items():
        with pytest.raises(FleetError) as raised:
            user.log_in(name)
        assert re.search(message, raised.value.message), name
    assert len(user.asked) == 1


def test_variables_that_the_configuration_sends_arrive(user, start_sshd, configure, monkeypatch):
    monkeypatch.setenv("SENT", "it's")
    configure(start_sshd(options=["AcceptEnv SENT SET"]).entry("box", SendEnv="SEN?", SetEnv='SET="a b"'))
    user.log_in("box", script='echo "$SENT $SET"', output="it's a b")


@pytest.mark.parametrize("installed", [True, False])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("ProxyCommand nc %h %p\nProxyJump gate", {"proxy_command": "nc box 22", "jumps": []}),
        ("ProxyJump gate\nProxyCommand nc %h %p", {"proxy_command": "", "jumps": ["gate"]}),
        ("ProxyCommand none\nHost *\nProxyJump gate", {"proxy_command": "", "jumps": []}),
        ("ProxyCommand=${RELAY:-nc} %h 100%%", {"proxy_command": "${RELAY:-nc} box 100%"}),
        ("ProxyJump %r@gate\nUser ada", {"jumps": ["ada@gate"]}),
        ('UserKnownHostsFile "/a b/%k" /c\nHostKeyAlias pool', {"user_known_hosts": [Path("/a b/pool"), Path("/c")]}),
        ("HostName real\nMatch final host real\nPort 3", {"hostname": "real", "port": 3}),
        ("Include {folder}/more*", {"connect_seconds": 90}),
    ],
)
def test_the_configuration_means_the_same_without_ssh(user, installed, lines, expected):
    (user.folder / "more.conf").write_text("ConnectTimeout 1m30s # it's far\n")
    user.config.write_text(f"Host box\n{lines.replace('{folder}', str(user.folder))}\n")
    if not installed:
        user.uninstall_ssh()
    assert {name: getattr(ssh_settings("box"), name) for name in expected} == expected


@pytest.mark.parametrize(
    "script", ["read -r -p 'Project? ' a; read -r b", "head -c 37 >/dev/null", "head -n 1", "exec bash --norc"]
)
def test_a_login_script_may_read_stdin(user, start_sshd, script):
    sshd = start_sshd()
    (sshd.home / ".bashrc").write_text(f"export SEEN=yes; {script}")
    user.config.write_text(sshd.entry("box"))
    user.log_in("box", script='echo "$SEEN $0"', output="yes sh")


def test_a_login_script_that_reads_all_of_stdin_is_named(user, start_sshd):
    sshd = start_sshd()
    (sshd.home / ".bashrc").write_text("cat")
    user.config.write_text(sshd.entry("box", ConnectTimeout=2))
    with pytest.raises(FleetError, match="did not answer") as raised:
        user.log_in("box")
    assert "reads all of stdin" in raised.value.hint


def test_a_via_command_may_read_stdin_too(fresh):
    wrapper = fresh.write("enter", f'read -r a; head -c 50 >/dev/null; HOME={fresh.folder} exec "$@"')
    fresh("deploy", "node", "--via", f"sh {wrapper}")
