"""Maps a function that fails for one input, and steers a map that waits."""

import time

import htmap


def until_all(result, status):
    deadline = time.monotonic() + 120
    while set(result.component_statuses) != {status}:
        assert time.monotonic() < deadline, (status, result.component_statuses)
        time.sleep(0.1)


quotients = htmap.map(lambda n: 12 // n, [3, 0, 4])
quotients.wait(timeout=240, errors_ok=True)
print(quotients[0], quotients[2], *quotients.errors)
print(quotients.get_err(1).exception_msg)

sleeper = htmap.map(time.sleep, [600])
until_all(sleeper, htmap.ComponentStatus.RUNNING)
# htmap calls a resumed job idle.
for action, status in [("pause", "SUSPENDED"), ("resume", "IDLE"), ("hold", "HELD")]:
    getattr(sleeper, action)()
    until_all(sleeper, htmap.ComponentStatus[status])
sleeper.set_memory(256)
sleeper.release()
until_all(sleeper, htmap.ComponentStatus.RUNNING)
sleeper.vacate()
sleeper.remove()
