"""The bridge, in a namespace of its own, and each host's port on it."""

import ipaddress
import json
import threading

from tests.rig.lab.commands import Tether, call

# Set aside for benchmarks by RFC 2544, so no real host has these addresses.
_RANGE = ipaddress.ip_network("198.18.0.0/15")

# /proc is still the machine's, so it tells the number by which the machine knows this process.
_SWITCH = """
mount -t tmpfs none /run && ip link add switch type bridge && ip link set switch addrgenmode none up || exit
read -r pid _ </proc/self/stat
echo ready $pid
read -r _
"""


class Network:
    """Its one process holds the hosts' network namespaces and encloses their PID namespaces: all end with it."""

    def __init__(self):
        self._switch = Tether("unshare", "--net", "--mount", "--pid", "--fork", "sh", "-c", _SWITCH)
        self.pid, self._lock = int(self._switch.answer), threading.Lock()
        try:
            self._link, self.subnet = self._claim_subnet()
            self._addresses = self.subnet.hosts()
            self.address = next(self._addresses)
            self.ip("link set uplink addrgenmode none master switch up")
            call("ip", "address", "add", f"{self.address}/{self.subnet.prefixlen}", "dev", self._link)
            call("ip", "link", "set", self._link, "addrgenmode", "none", "up")
        except BaseException:
            self._switch.release()
            raise

    def _claim_subnet(self):
        """The kernel gives a link's name to only one lab, and the name stands for the subnet."""
        routes = json.loads(call("ip", "-4", "-json", "route", "show", "table", "all"))
        routed = [ipaddress.ip_network(route["dst"]) for route in routes if route["dst"] != "default"]
        for number, subnet in enumerate(_RANGE.subnets(new_prefix=22)):
            # A VPN takes over the default route with two halves of all addresses.
            if any(subnet.overlaps(other) for other in routed if other.prefixlen > 1):
                continue
            try:
                call("ip", "link", "add", f"fleetlab{number}", "type", "veth", "peer", "uplink", "netns", self.pid)
            except RuntimeError as error:
                if "File exists" not in str(error):
                    raise
            else:
                return f"fleetlab{number}", subnet
        raise RuntimeError(f"no subnet of {_RANGE} is free")

    def ip(self, *lines):
        call("nsenter", f"--target={self.pid}", "--net", "--mount", "ip", "-batch", "-", input="\n".join(lines) + "\n")

    def plug(self):
        with self._lock:
            address = next(self._addresses)
        return Port(self, address)

    def close(self):
        try:
            # The kernel would remove it too, but only some time after the namespace's last process.
            call("ip", "link", "delete", self._link)
        finally:
            self._switch.release()


class Port:
    """A network namespace with one address and no route beyond the lab. It outlasts its host's reboots."""

    def __init__(self, network, address):
        name = f"port{int(address) - int(network.address)}"
        self.address, self.namespace = str(address), f"/proc/{network.pid}/root/run/netns/{name}"
        network.ip(
            f"netns add {name}",
            f"link add {name} type veth peer eth0 netns {name}",
            f"link set {name} addrgenmode none master switch up",
        )
        lines = f"address add {address}/{network.subnet.prefixlen} dev eth0\nlink set eth0 addrgenmode none up\n"
        self.call("ip", "-batch", "-", input=lines + "link set lo up\n")

    def call(self, *command, input=""):
        call("nsenter", f"--net={self.namespace}", *command, input=input)

    def admit_only(self, address):
        rule = f"iifname eth0 ip saddr != {address} meta l4proto tcp reject with tcp reset"
        self.call("nft", "-f", "-", input=f"table ip fence {{\n{_chain('input', 0, rule)}}}\n")

    def block(self, reason):
        """ARP still passes, so that the other end hears nothing, not even that there is no route."""
        chains = _chain("input", -10, "iifname eth0 drop") + _chain("output", -10, "oifname eth0 drop")
        self.call("nft", "-f", "-", input=f"table ip {reason} {{\n{chains}}}\n")

    def unblock(self, reason):
        self.call("nft", "-f", "-", input=f"add table ip {reason}\ndelete table ip {reason}\n")


def _chain(hook, priority, rule):
    return f"chain {hook} {{\ntype filter hook {hook} priority {priority}\n{rule}\n}}\n"
