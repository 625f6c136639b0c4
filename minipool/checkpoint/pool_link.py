"""The library's side of the notes that it exchanges with the startd."""

import msgspec

from minipool.checkpoint import notes
from minipool.checkpoint.notes import NOTHING, SAVE, SAVE_AND_LEAVE
from minipool.system.job_client import JobClient


class PoolLink:
    def __init__(self, client: JobClient, interval: float | None) -> None:
        self._client = client
        self._interval = interval
        self.generation = 0  # of the latest save that is over, perhaps by an earlier program
        self._wanted = notes.Wanted(0, final=False)
        self._has_left = False
        self._send(notes.LISTENING, notes.Listening(True, interval))

    def demand(self) -> int:
        """What the pool wants now. It never waits."""
        if arrived := self._client.receive():
            self._take(arrived)
        wanted = self._wanted
        if wanted.final and not self._has_left:
            return SAVE_AND_LEAVE
        return SAVE if wanted.generation > self.generation else NOTHING

    def saved(self, generation: int, demand: int, error: str | None) -> None:
        """Reports a save, and waits until it is stored. After a final one, a signal comes first."""
        final = demand == SAVE_AND_LEAVE
        self._has_left = self._has_left or final
        self._send(notes.SAVED, notes.Saved(generation, final, error))
        while self.generation < generation:
            self._take(self._client.receive(None))

    def close(self) -> None:
        self._send(notes.LISTENING, notes.Listening(False, self._interval))
        self._client.close()

    def _take(self, arrived: list[tuple[str, bytes]]) -> None:
        for topic, payload in arrived:
            if topic == notes.WANTED:
                self._wanted = msgspec.msgpack.decode(payload, type=notes.Wanted)
            elif topic == notes.RELEASE:
                self.generation = msgspec.msgpack.decode(payload, type=int)

    def _send(self, topic: str, note: object) -> None:
        self._client.send(topic, msgspec.msgpack.encode(note))
