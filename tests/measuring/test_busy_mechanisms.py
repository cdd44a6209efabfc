"""Mechanisms that keep a CPU busy: native callers, garbage collection, regular expressions and a server."""

import re

import pytest

from tests.rig.fleet import hotspots
from tests.rig.libraries import compile_library
from tests.rig.marks import needs_gcc
from tests.rig.wheels import make_wheel

WIPER = """
#include <string.h>
static char buffer[1 << 23];
__attribute__((noinline)) void wipe(int n) {
    memset(buffer, n, SIZE);
    __asm__ volatile("" ::: "memory");
}
int work(int n) { wipe(n); return buffer[n]; }
"""
VARIANTS = "variants.a.wheel = 'lib-1.0-py3-none-any.whl'\nvariants.b.wheel = 'lib-2.0-py3-none-any.whl'"


def diagnose(fleet, measured):
    comparison = fleet.run(f"{measured}\n{VARIANTS}")["comparisons"][0]
    first = comparison["findings"][0]
    return comparison, first["kind"], "\n".join([first["summary"], *first["evidence"]])


@needs_gcc
def test_a_memset_is_charged_to_the_extension_that_calls_it(fleet):
    loader = "import ctypes, os\nnative = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libwipe.so'))"
    for version, size in (("1.0", 1 << 16), ("2.0", 1 << 23)):
        source = fleet.write("wipe.c", WIPER.replace("SIZE", str(size)))
        library = compile_library(fleet.folder / "libwipe.so", f'#include "{source}"', "-g", "-O2")
        make_wheel(fleet.folder, "lib", version, loader, files={"libwipe.so": library})
    fleet.write("bench.py", "import lib\ndef build():\n    return lambda: lib.native.work(3)")
    comparison, _, told = diagnose(fleet, "workload = 'bench.py'")
    assert re.search(r"of the gap is under libwipe.so:wipe \(wipe.c:[5-7]\); its package lib is 2.0 in b", told)
    top = hotspots(comparison, "native")[0]
    assert (top["name"][:4], top["caller"].split()[0], top["package"]) == ("libc", "libwipe.so:wipe", "lib")


def test_garbage_collection_is_a_hotspot_and_a_finding(fleet):
    work = "import gc\nHEAP = [[n] for n in range(100_000)]\ndef work():\n    sum(range(20_000))\n"
    make_wheel(fleet.folder, "lib", "1.0", work)
    make_wheel(fleet.folder, "lib", "2.0", work + "    gc.collect()")
    fleet.write("bench.py", "import lib\ndef build():\n    return lib.work")
    comparison, kind, told = diagnose(fleet, "workload = 'bench.py'")
    assert (kind, hotspots(comparison, "system")[0]["name"]) == ("gc", "garbage collection")
    assert "collections in each call: 1 (1 full) in b" in told


@pytest.mark.parametrize("measured", ["workload = 'bench.py'", "script = 'bench.py'"])
def test_the_regular_expression_that_takes_the_time_is_quoted(fleet, measured):
    work = "import re\nRULES = [re.compile('x'), re.compile('{}')]\n"
    work += "def work():\n    return [rule.match('a' * 19) for rule in RULES]"
    make_wheel(fleet.folder, "lib", "1.0", work.format("a+b"))
    make_wheel(fleet.folder, "lib", "2.0", work.format("(a+)+b"))
    main = "if __name__ == '__main__':\n    for _ in range(20): lib.work()"
    fleet.write("bench.py", f"import lib\ndef build():\n    return lib.work\n{main}")
    quoted = [line for line in diagnose(fleet, measured)[2].splitlines() if "go to one regular expression" in line]
    assert [line.rpartition(": ")[2] for line in quoted] == ["(a+)+b"]


def test_a_servers_work_is_the_hotspot_and_not_its_clients_waiting(fleet):
    for version, steps in (("1.0", 1_000), ("2.0", 400_000)):
        make_wheel(fleet.folder, "lib", version, f"def handle():\n    for _ in range({steps}): pass")
    server = """
    import lib, socket
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("link"), listener.listen()
    link = listener.accept()[0]
    while link.recv(1):
        lib.handle(), link.send(b"!")
    """
    client = """
    import socket, time
    link = socket.socket(socket.AF_UNIX)
    while link.connect_ex("link"):
        time.sleep(0.005)
    replies = link.makefile("rb")
    for _ in range(150):
        link.send(b"?"), replies.read(1)
    """
    fleet.write("server.py", server), fleet.write("client.py", client)
    measured = "command = 'rm -f link; python server.py & python client.py; wait'\nmeasure.alternate = false"
    top = hotspots(diagnose(fleet, measured)[0], "python")[0]
    assert (top["name"], top["process"]) == ("lib.py:handle", "python server.py")
