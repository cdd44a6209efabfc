"""How the lab runs the machine's programs."""

import os
import subprocess

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def call(*command, input="", variables=None):
    environment = os.environ | {"PATH": SYSTEM_PATH} | (variables or {})
    done = subprocess.run(list(map(str, command)), input=input, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(done.args)} ended with status {done.returncode}\n{done.stderr[-4000:]}")
    return done.stdout


class Tether:
    """A script that prints a line and then waits for the end of its input, which comes even if we are killed."""

    def __init__(self, *command):
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"PATH": SYSTEM_PATH},
            text=True,
            start_new_session=True,
        )
        word, _, self.answer = (line := self._process.stdout.readline()).strip().partition(" ")
        if word != "ready":
            raise RuntimeError(f"{command[0]} failed: {line}{self._process.communicate()[0]}")

    def release(self):
        self._process.communicate("\n")
