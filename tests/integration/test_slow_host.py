"""Five hosts on this machine, whose figure is printed and so the same under any load."""

import os

from fleet_agent.bridge import LOCK_VARIABLE
from tests.rig.fleet import warning_kinds


def test_the_slow_host_is_found_and_explained_against_the_median_host(fresh):
    hosts = [f"node{number}" for number in range(5)]
    for number, host in enumerate(hosts):
        # Two agents that do not see each other's machine lock, as in two containers.
        home, lock = fresh.folder / f"home{number % 2}", f"{os.environ[LOCK_VARIABLE]}-{number % 2}"
        home.mkdir(exist_ok=True)
        fresh("deploy", host, "--via", f"env HOME={home} {LOCK_VARIABLE}={lock} NODE={host}")
    document = fresh.run(f"""
        hosts = {hosts}
        command = "echo cost ${{COST:-10}}"
        pass_env = ["NODE"]
        metrics.cost = {{ pattern = 'cost (\\d+)', better = "lower" }}
        measure = {{ rounds = 5, profile = false }}
        host.node0.env.COST = "30"
        """)
    (outlier,) = document["outliers"]
    assert (outlier["host"], round(outlier["ratio"], 6)) == ("node0", 3)
    assert outlier["differences"][0]["name"] == "COST"
    assert "shared-machine" not in warning_kinds(document)

    (gap,) = (each for each in fresh("explain", "last", "--json").json["comparisons"] if each["explanation"])
    assert (gap["baseline"]["host"], gap["candidate"]["host"]) == (outlier["median_host"], "node0")
    assert [cause["name"] for cause in gap["causes"]] == ["COST"]
    assert "proof" in fresh("show", document["run"]).out
