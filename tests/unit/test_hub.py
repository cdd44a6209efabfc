"""`model = "hf:NAME"`, against a hub on loopback."""

import asyncio
import http.server
import json
import threading

import pytest

from fleet_coordinator.home import Home
from fleet_coordinator.planning import hub
from fleet_proto.errors import FleetError

CONFIGS = {"/owner/small/resolve/main/config.json": {"model_type": "bert"}, "/owner/odd/resolve/v2/config.json": {}}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        body = json.dumps(CONFIGS.get(self.path)).encode()
        self.send_response(200 if self.path in CONFIGS else 404)
        headers = {"ETag": f'"{len(body)}"', "X-Repo-Commit": "a" * 40} if self.path in CONFIGS else {}
        for name, value in {"X-Error-Code": "RepoNotFound", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def fetch(tmp_path_factory):
    server, folder = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub), tmp_path_factory.mktemp("hub")
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        # The hub's library reads these as it is imported.
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        patch.setenv("HF_HOME", str(folder / "own"))
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        yield lambda name: asyncio.run(hub.configuration(f"hf:{name}", folder, Home(folder / "home")))
    server.shutdown()


def test_only_the_configuration_is_fetched(fetch):
    assert json.loads(fetch("owner/small").read_text()) == {"model_type": "bert"}


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("owner/absent", "unknown model `hf:owner/absent`"),
        ("owner/odd@v2", "no model_type"),
        ("./nowhere", "cannot read"),
    ],
)
def test_a_model_that_cannot_be_had_is_named(fetch, name, message):
    with pytest.raises(FleetError, match=message):
        fetch(name)
