"""When a starter gives up on a client that it reaches through the file server."""

import pytest

from minipool.daemons.starter.client_link import MAX_ABSENT_TICKS, ClientLink
from minipool.daemons.starter.loop import Loop
from minipool.protocol.ids import RunId
from minipool.protocol.starter import Client
from minipool.system.channel import listen
from minipool.system.framing import FramedSocket
from minipool.transfer.streams import packets
from minipool.transfer.streams.channel import StreamChannel

ADDRESS = packets.Address(b"0123456789abcdef", RunId(1, 0, 1, 0), 1)
ABSENT, PRESENT = (packets.pack(ADDRESS, [], absent) for absent in (True, False))


@pytest.mark.parametrize(
    ("answer_at", "gives_up"),
    [
        (lambda second: ABSENT, True),
        (lambda second: None, False),  # the file server is down, which says nothing of the client
        (lambda second: PRESENT if second % 15 < 2 else ABSENT, False),
    ],
)
def test_only_a_lasting_absence_ends_the_run(tmp_path, answer_at, gives_up):
    now, gone, path = [0.0], [], str(tmp_path / "bridge")
    loop = Loop(lambda: now[0])
    client = Client(ADDRESS.token, path, direct=False, stdin=False, merged=False)
    with listen(path, 0o600) as listener:
        link = ClientLink(
            loop, client, StreamChannel(ADDRESS), None, bool, lambda: gone.append(now[0])
        )
        loop.serve(loop.wait(0))
        bridge = FramedSocket(listener.accept()[0], 1000)
    while now[0] < 100 and not gone:
        if bridge.receive_frames() and (answer := answer_at(now[0])):
            bridge.send_frame(answer)
        now[0] += 0.05
        loop.serve(loop.wait(0))
    link.close()
    bridge.close()
    assert gone == ([pytest.approx(MAX_ABSENT_TICKS + 2, abs=2)] if gives_up else [])
