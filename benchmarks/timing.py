"""Times rivals in turns, so that a slow spell of the machine falls on all of them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

ROUNDS, TURN_SECONDS = 5, 0.1


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def wait_until_idle() -> None:
    """Each library's threads spin for a while after their work, and would slow the next one's."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def _turn(run: Callable[[], object]) -> float:
    wait_until_idle()
    end, times = time.perf_counter() + TURN_SECONDS, []
    while time.perf_counter() < end:
        times.append(seconds(run))
    return statistics.median(times)


def race(rivals: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Seconds a call for each rival: the median in the best of its turns."""
    rounds = [{name: _turn(run) for name, run in rivals.items()} for _ in range(ROUNDS)]
    return {name: min(each[name] for each in rounds) for name in rivals}
