import asyncio

from fleet_coordinator.measurement_lock import MeasurementLock


def test_heavy_work_waits_for_a_round_and_goes_before_the_next_one():
    async def order():
        lock, log = MeasurementLock(), []

        async def hold(name, side):
            async with side():
                log.append(f"{name} begins")
                for _ in range(3):
                    await asyncio.sleep(0)
                log.append(f"{name} ends")

        await asyncio.gather(hold("1", lock.measuring), hold("download", lock.heavy_work), hold("2", lock.measuring))
        return log

    assert asyncio.run(order()) == ["1 begins", "1 ends", "download begins", "download ends", "2 begins", "2 ends"]
