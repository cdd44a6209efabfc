"""The error rates of the stopping rule for whole trials, in replays of recorded noise."""

from benchmarks import Targets
from tests.rig.noise import replay, scaled, stalling, stalling_rarely

REPLAYS = 1000
# Long trials make these replays slow.
STALL_REPLAYS = 200


def described(shares, rounds):
    return (
        ", ".join(f"{share:.1%} {verdict}" for verdict, share in shares.items() if share)
        + f"; median {rounds:g} rounds"
    )


with Targets() as targets:
    shares, rounds = replay(scaled(1), REPLAYS)
    alarms = shares["slower"] + shares["faster"]
    targets.check(alarms <= 0.01, f"A/A: {alarms:.2%} false alarms (at most 1%): {described(shares, rounds)}")
    shares, rounds = replay(scaled(1.1), REPLAYS)
    targets.check(shares["slower"] >= 0.95, f"+10% (caught in at least 95%): {described(shares, rounds)}")
    print(f"       +2%, inside the margin: {described(*replay(scaled(1.02), REPLAYS))}")
    print(f"       one call in five takes 6×: {described(*replay(stalling, STALL_REPLAYS))}")
    print(f"       one call in fifty takes 50×: {described(*replay(stalling_rarely, STALL_REPLAYS))}")
