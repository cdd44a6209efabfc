"""A real S3 server on loopback: rclone's. As a script, it gets conda-forge's rclone into .tools/."""

import asyncio
import os
import socket
import subprocess

from tests.rig.fleet import wait_for
from tests.rig.openssh import install
from tests.rig.paths import ROOT
from tests.rig.sshd import free_port

RCLONE = ROOT / ".tools" / "rclone" / "bin" / "rclone"


class S3Server:
    """Each folder in `folder` is a bucket. `variables` keep a client from looking for credentials anywhere else."""

    def __init__(self, folder):
        port = free_port()
        options = f"--addr=127.0.0.1:{port}", "--auth-key=member,right-secret", "--config=/dev/null", "--quiet"
        self._process = subprocess.Popen([RCLONE, "serve", "s3", *options, "--dir-cache-time=0", folder])
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "member",
            "AWS_SECRET_ACCESS_KEY": "right-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        wait_for(lambda: _listens(port))

    def stop(self):
        self._process.kill()
        self._process.wait()


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    if not RCLONE.exists():
        asyncio.run(install(RCLONE.parents[1], "rclone"))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down.
