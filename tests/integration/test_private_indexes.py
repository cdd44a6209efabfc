"""What uv can fetch from a private index, fleet can. The real uv and keyring, under a home of the test's own."""

import asyncio
import contextlib
import os
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from fleet_coordinator.packages.downloads import Downloader, Refused
from fleet_coordinator.packages.index_pages import find_uploads
from fleet_coordinator.packages.indexes import CellIndexes
from fleet_coordinator.packages.resolution.query import Query
from fleet_coordinator.packages.resolution.uv import resolve_with_uv
from fleet_coordinator.packages.targets import Target
from fleet_deploy.indexes.configuration import Indexes, configured_indexes
from fleet_deploy.indexes.logins import IndexLogins
from fleet_proto.errors import FleetError
from tests.rig.fleet import cell
from tests.rig.web import Web
from tests.rig.wheels import make_wheel, write_index
from tests.rig.workloads import SLEEP, unprofiled

PASSWORD = "s3cr3t/Pw@9"
TARGET = Target("x86_64", "glibc", "2.28", "3.11.0", "cp311")
KEYRING = f"""
import os, keyring.backend, keyring.credentials
class Backend(keyring.backend.KeyringBackend):
    priority, set_password = 1, None
    def get_password(self, service, user):
        return {PASSWORD!r} if (service, user) == (os.environ["KEPT_FOR"], "ada") else None
    def get_credential(self, service, user):
        return self.get_password(service, "ada") and keyring.credentials.SimpleCredential("ada", {PASSWORD!r})
"""


class User:
    """Each method sets up one way to log in. It returns the spec's `index_url`, if the spec needs one."""

    def __init__(self, home, web, monkeypatch):
        self.home, self.set = home, monkeypatch.setenv
        self.server, self.index = web.url, f"{web.url}/team/simple"
        self.named = self.index.replace("//", "//ada@")

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)
        (self.home / name).chmod(0o644)

    def netrc(self, name=".netrc", machine="machine 127.0.0.1"):
        self.write(name, f"{machine} login ada password {PASSWORD}\n")
        return self.index

    def netrc_variable(self):
        self.set("NETRC", "~/elsewhere")
        return self.netrc("elsewhere")

    def netrc_with_an_entry_commented_out(self):
        return self.netrc(machine="#machine 127.0.0.1 login ada password old\nmachine 127.0.0.1")

    def netrc_with_quotes_and_a_last_macro(self):
        other = 'machine localhost login "a \\" b" password #machine\n'
        self.write(".netrc", f'{other}machine 127.0.0.1 user ada password "{PASSWORD}"\nmacdef init\npassword no\n')
        return self.index

    def netrc_for_a_name_in_the_address(self):
        self.netrc()
        return self.named

    def uv_login(self, service=None):
        command = [find_uv_bin(), "auth", "login", service or self.server, "--username=ada", "--password=-"]
        subprocess.run(command, input=PASSWORD, text=True, check=True, capture_output=True)
        return self.index

    def uv_login_for_the_index_alone(self):
        return self.uv_login(self.index)

    def uv_login_in_another_folder(self):
        self.set("UV_CREDENTIALS_DIR", str(self.home / "vault"))
        return self.uv_login()

    def _keyring(self, service):
        self.write("backend.py", KEYRING)
        self.set("PYTHON_KEYRING_BACKEND", "backend.Backend")
        self.set("PYTHONPATH", str(self.home))
        self.set("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        self.set("KEPT_FOR", service)

    def keyring(self):
        self._keyring(self.index)
        self.write(".config/uv/uv.toml", 'keyring-provider = "subprocess"')
        return self.named

    def keyring_of_pip(self):
        self._keyring(self.server.removeprefix("http://"))
        self.write(".config/pip/pip.conf", f"[global]\nkeyring-provider = import\nindex-url = {self.named}")

    def keyring_without_a_name(self):
        self._keyring(self.index)
        self.set("UV_KEYRING_PROVIDER", "subprocess")
        self.write(".config/uv/uv.toml", f'index = [{{url = "{self.index}", default = true, authenticate = "always"}}]')

    def keyring_for_a_name_in_a_variable(self):
        self.keyring()
        self.set("UV_DEFAULT_INDEX", f"our-team={self.index}")
        self.set("UV_INDEX_OUR_TEAM_USERNAME", "ada")

    def variables_of_an_explicit_index(self):
        self.write(".config/uv/uv.toml", f'index = [{{name = "team", url = "{self.named}/", explicit = true}}]')
        self.set("UV_INDEX_TEAM_USERNAME", "ada")
        self.set("UV_INDEX_TEAM_PASSWORD", PASSWORD)
        return self.index


@pytest.fixture
def private(tmp_path):
    """Its files lie outside the index's path, and it ends every request without the login with 401."""
    web = Web(tmp_path / "private", credentials=f"ada:{PASSWORD}")
    wheels = [make_wheel(web.folder / "files", "ours", version) for version in ("1.0", "2.0")]
    page = web.folder / "team/simple/ours/index.html"
    page.parent.mkdir(parents=True)
    page.write_text("".join(f'<a href="/files/{wheel.name}">{wheel.name}</a>' for wheel in wheels))
    yield web
    web.stop()


@pytest.fixture
def user(tmp_path, private, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("UV_", "PIP_", "XDG_", "NETRC")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "user").mkdir()
    configured_indexes.cache_clear()
    yield User(tmp_path / "user", private, monkeypatch)
    configured_indexes.cache_clear()


def only_indexes(index_url, find_links, sources):
    settings = {"index_url": index_url, "extra_index_urls": [], "find_links": find_links, "sources": sources}
    return CellIndexes.from_settings(settings)


async def download(url, index_urls=()):
    async with contextlib.aclosing(Downloader()) as downloader, downloader.get(url, index_urls) as answer:
        return b"".join([block async for block in answer.blocks])


@pytest.mark.parametrize(
    ("way", "as_source"),
    [
        *((name, False) for name in vars(User) if name.startswith(("netrc", "uv_login", "keyring", "variables"))),
        ("keyring", True),
        ("variables_of_an_explicit_index", True),
    ],
)
def test_an_index_is_locked_listed_and_downloaded_from(user, private, tmp_path, way, as_source):
    url = getattr(user, way)()
    sources = {"ours": url} if as_source else {}
    indexes = only_indexes(tmp_path.as_uri() if as_source else url, [], sources)
    query = Query(("ours",), indexes, TARGET)

    (pin,) = asyncio.run(resolve_with_uv(query, tmp_path))
    assert "s3cr3t" not in pin.url
    content = asyncio.run(download(pin.url, indexes.urls))
    assert content == (private.folder / "files" / "ours-2.0-py3-none-any.whl").read_bytes()
    uploads = asyncio.run(find_uploads("ours", indexes, tmp_path))
    assert [str(upload.version) for upload in uploads] == ["1.0", "2.0"]
    assert asyncio.run(find_uploads("absent", indexes, tmp_path)) == []


@pytest.mark.parametrize("way", ["uv_login_for_the_index_alone", "keyring", "variables_of_an_explicit_index"])
def test_a_login_does_not_follow_a_redirect_to_another_server(user, private, tmp_path, way):
    index = getattr(user, way)()
    other = Web(tmp_path / "other", credentials="someone:else")
    private.redirects["/files/moved"] = f"{other.url}/file"
    try:
        with pytest.raises(Refused, match="401"):
            asyncio.run(download(f"{private.url}/files/moved", [index]))
    finally:
        other.stop()
    assert other.logins == [None]


def test_a_login_that_fleet_found_for_a_page_of_links_is_not_in_the_lock(user, private, tmp_path):
    user.keyring()
    user.set("KEPT_FOR", private.url.removeprefix("http://"))
    indexes = only_indexes(tmp_path.as_uri(), [f"{user.named}/ours/"], {})
    query = Query(("ours",), indexes, TARGET)
    (pin,) = asyncio.run(resolve_with_uv(query, tmp_path))
    assert "s3cr3t" not in pin.url
    assert asyncio.run(download(pin.url, indexes.urls)).startswith(b"PK")


def test_a_redirect_gets_the_login_of_the_server_that_it_leads_to(user, private, web):
    user.uv_login()
    web.redirects["/wheel"] = f"{private.url}/files/ours-1.0-py3-none-any.whl"
    assert asyncio.run(download(f"{web.url}/wheel")).startswith(b"PK")
    assert web.logins == [None]


def test_the_default_entry_of_netrc_goes_only_to_a_server_that_asks(user, private, web):
    user.netrc(machine="default")
    (web.folder / "public").write_text("open")
    assert asyncio.run(download(f"{web.url}/public")) == b"open"
    assert web.logins == [None]
    assert asyncio.run(download(f"{private.url}/files/ours-1.0-py3-none-any.whl")).startswith(b"PK")


def test_of_two_indexes_on_one_server_the_nearer_ones_login_is_tried_first(user, private):
    wrong, right = (private.url.replace("//", f"//{login}@") for login in ("bob:other", "ada:s3cr3t%2FPw%409"))
    asyncio.run(download(f"{private.url}/team/simple/ours/", [f"{wrong}/theirs/simple", f"{right}/team/simple"]))
    assert len(private.logins) == 1


@pytest.mark.parametrize("server", ["127.0.0.1:port", "127.0.0.1:99999", "[127.0.0.1"])
def test_a_malformed_index_is_named_without_its_login(server):
    with pytest.raises(FleetError, match="is not valid") as refusal:
        asyncio.run(IndexLogins(Indexes()).for_uv(f"http://ada:s3cr3t@{server}/simple"))
    assert f"http://{server}/simple" in refusal.value.message


def test_pips_client_certificate_serves_the_lock_and_the_download(user, tmp_path):
    pem = tmp_path / "both.pem"
    making = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ada", "-keyout", "-"]
    pem.write_bytes(subprocess.run(making, capture_output=True, check=True).stdout)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    web = Web(tmp_path / "guarded", tls=tls)
    make_wheel(web.folder, "ours", "1.0")
    write_index(web.folder)
    user.write(".config/pip/pip.conf", f"[global]\nclient-cert = {pem}\ntrusted-host = 127.0.0.1")
    query = Query(("ours",), only_indexes(web.url, [], {}), TARGET)
    try:
        (pin,) = asyncio.run(resolve_with_uv(query, tmp_path))
        assert asyncio.run(download(pin.url)).startswith(b"PK")
    finally:
        web.stop()


def test_a_run_and_gc_use_the_login_and_store_none_of_it(user, private, fresh):
    fresh.write("bench.py", SLEEP)
    spec = f'workload = "bench.py"\n{unprofiled(1)}\nindex_url = "{user.uv_login_for_the_index_alone()}"\n'
    spec += 'extra_index_urls = []\nvariants.index.requirements = ["ours==2.0"]\n'
    spec += f'variants.address.wheel = "{private.url}/files/ours-1.0-py3-none-any.whl"'
    document = fresh.run(spec)
    assert [cell(document, name)["packages"] for name in ("index", "address")] == [{"ours": "2.0"}, {"ours": "1.0"}]
    lost = fresh("gc", "local", "--wheels", "--dry-run").out
    assert ("ours-1.0" in lost, "ours-2.0" in lost) == (True, False)
    header = next(filter(None, private.logins)).split()[1]
    stored = b"".join(path.read_bytes() for path in fresh.home.rglob("*") if path.is_file() and not path.is_symlink())
    assert b"s3cr3t" not in stored
    assert header.encode() not in stored
