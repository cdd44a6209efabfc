"""Other users of this machine's lock, each a process of its own."""

import subprocess
import sys

_CONTENDER = """
import asyncio, sys
from fleet_agent.host import machine_lock

async def main():
    async with machine_lock.hold_machine(lambda ahead: print(ahead, flush=True)):
        print("holding", flush=True)
        await asyncio.get_event_loop().run_in_executor(None, sys.stdin.read)

asyncio.run(main())
"""


class Contender:
    """Asks for the lock, and holds it until told to let go."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-c", _CONTENDER], **pipes)
        self.first_word = self.says()

    def says(self):
        """Its next place in the queue, or "holding"."""
        return self.process.stdout.readline().strip()

    def wait_until(self, word):
        if self.first_word != word:
            assert word in iter(self.says, "")

    def let_go(self):
        self.process.stdin.close()

    def kill(self):
        with self.process:
            self.process.kill()
