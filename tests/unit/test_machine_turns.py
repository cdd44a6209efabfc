import asyncio

import pytest

from fleet_coordinator.machine_turns import MachineTurns


@pytest.mark.parametrize(("boot_ids", "most"), [("aaa", 1), ("aab", 2), (["", ""], 2)])
def test_hosts_on_one_kernel_take_turns(boot_ids, most):
    async def most_at_once():
        turns, running = MachineTurns(), [0]

        async def measure(boot_id):
            async with turns.turn(boot_id):
                running.append(running[-1] + 1)
                await asyncio.sleep(0)
                running.append(running[-1] - 1)

        await asyncio.gather(*map(measure, boot_ids))
        return max(running)

    assert asyncio.run(most_at_once()) == most
