"""PMI-1.1, the protocol by which MPICH's ranks find one another. Bytes in, bytes out.

A `PmiServer` serves one node's ranks. When all of them are in a barrier its owner gets the keys
that they have put, and answers with everyone's through `release`. It also gets requests to spawn
and about published names, and replies to those itself. A rank that breaks the protocol or a
limit raises `PmiError`.
"""

import itertools
from collections.abc import Sequence
from typing import Literal, Protocol

from minipool.mpi.spawn_request import MAX_REQUEST_BYTES, SpawnRequest

MAX_NAME_BYTES = 256
MAX_KEY_BYTES = 64
MAX_VALUE_BYTES = 1024
MAX_LINE_BYTES = 4096
MAX_KEYS_PER_RANK = 1024

Stage = Literal["new", "initialised", "finalized"]


class PmiError(Exception):
    """A rank has broken the protocol. The text follows "rank N "."""


class PmiOwner(Protocol):
    def reply(self, rank: int, line: bytes) -> None: ...

    def on_initialised(self, rank: int) -> None: ...

    def skips_last_barrier(self, rank: int) -> bool: ...

    def on_barrier(self, values: dict[bytes, bytes]) -> None: ...

    def on_abort(self, rank: int, code: int, message: str) -> None: ...

    def on_spawn(self, rank: int, request: SpawnRequest) -> None: ...

    def on_name(self, rank: int, command: bytes, service: bytes, port: bytes) -> None: ...


def process_mapping(hosts: Sequence[int]) -> bytes | None:
    """PMI_process_mapping, from each rank's host. If it is too long, MPICH does without."""
    blocks: list[list[int]] = []  # the first host, how many hosts, and the ranks on each
    for host, group in itertools.groupby(hosts):
        ranks = len(list(group))
        if blocks and blocks[-1][0] + blocks[-1][1] == host and blocks[-1][2] == ranks:
            blocks[-1][1] += 1
        else:
            blocks.append([host, 1, ranks])
    text = b"(vector,%s)" % b",".join(b"(%d,%d,%d)" % tuple(block) for block in blocks)
    return text if len(text) < MAX_VALUE_BYTES else None


def _parse(line: bytes) -> dict[bytes, bytes]:
    fields = {}
    for last in (b"value", b"message"):  # these run to the end of the line, spaces and all
        line, found, rest = line.partition(b" %s=" % last)
        if found:
            fields[last] = rest
    for word in line.split():
        name, _, value = word.partition(b"=")
        fields[name] = value
    return fields


class _Client:
    def __init__(self) -> None:
        self.stage: Stage = "new"
        self.partial = b""
        self.programs = 0  # a script may run one MPI program after another
        self.keys = 0
        self.connected = False  # the last that it did with keys was to read its peers' addresses
        self.spawn: SpawnRequest | None = None  # a request of many lines, while it lasts


def _check_length(client: _Client, line: bytes) -> None:
    if len(line) > (limit := MAX_LINE_BYTES if client.spawn is None else MAX_REQUEST_BYTES):
        raise PmiError(f"sent a PMI request of over {limit} bytes")


class PmiServer:
    def __init__(self, owner: PmiOwner, local: range, hosts: Sequence[int], universe: int) -> None:
        self._owner = owner
        self._name: bytes | None = None
        self._unnamed: set[int] = set()  # ranks that wait to hear it
        self._universe = universe
        self._appnums: Sequence[int] = [0] * len(hosts)
        self._clients = {rank: _Client() for rank in local}
        self._values: dict[bytes, bytes] = {}
        self._fresh: dict[bytes, bytes] = {}
        self._waiting: set[int] = set()
        self._has_sent_keys = False  # to the barrier that the ranks are in
        if mapping := process_mapping(hosts):
            self._values[b"PMI_process_mapping"] = mapping

    def inherit(self, values: dict[bytes, bytes], appnums: Sequence[int]) -> None:
        """Gives spawned ranks their parent's keys, and the program that each one runs."""
        self._values |= values
        self._appnums = appnums

    def stage(self, rank: int) -> Stage:
        return self._clients[rank].stage

    def is_in_barrier(self, rank: int) -> bool:
        """MPICH has these only in MPI_Init and MPI_Finalize."""
        return rank in self._waiting

    @property
    def is_exchanging_keys(self) -> bool:
        return bool(self._fresh) or self._has_sent_keys

    def feed(self, rank: int, data: bytes) -> None:
        client = self._clients[rank]
        *lines, client.partial = (client.partial + data).split(b"\n")
        for line in lines:
            _check_length(client, line)
            if client.spawn is not None or line.startswith(b"mcmd="):
                self._read_spawn(rank, client, line)
            elif line.strip() and (answer := self._serve(rank, client, line)):
                self._owner.reply(rank, b"cmd=%s\n" % answer)
        _check_length(client, client.partial)

    def name(self, name: str) -> None:
        """Names the world, alike on every node and anew: MPICH 5 names shared memory after it."""
        self._name = name.encode()
        self._tell_name()

    def unfinished_names(self) -> set[bytes]:
        """The names of the programs that may have left shared memory behind."""
        unfinished = [client for client in self._clients.values() if client.stage == "initialised"]
        return {self._name_for(client) for client in unfinished if self._name is not None}

    def release(self, values: dict[bytes, bytes]) -> None:
        self._values.update(values)
        waiting, self._waiting, self._has_sent_keys = self._waiting, set(), False
        for rank in sorted(waiting):
            self._owner.reply(rank, b"cmd=barrier_out rc=0\n")

    def _name_for(self, client: _Client) -> bytes:
        return b"%s_%d" % (self._name, client.programs)

    def _tell_name(self) -> None:
        while self._name is not None and self._unnamed:
            rank = self._unnamed.pop()
            name = self._name_for(self._clients[rank])
            self._owner.reply(rank, b"cmd=my_kvsname rc=0 kvsname=%s\n" % name)

    def _serve(self, rank: int, client: _Client, line: bytes) -> bytes | None:
        fields = _parse(line)
        match command := fields.get(b"cmd"):
            case b"get":
                client.connected = fields.get(b"key", b"").startswith(b"-allgather")
                if (value := self._values.get(fields.get(b"key", b""))) is None:
                    return b"get_result rc=-1 msg=key_not_found"
                return b"get_result rc=0 value=%s" % value
            case b"put":
                client.connected = False
                return self._put(client, fields)
            case b"barrier_in":
                if client.connected and self._owner.skips_last_barrier(rank):
                    return b"barrier_out rc=0"
                self._enter_barrier(rank)
            case b"init":
                if fields.get(b"pmi_version") != b"1":
                    return b"response_to_init pmi_version=1 pmi_subversion=1 rc=-1"
                client.stage = "initialised"
                client.programs += 1
                client.keys, client.connected = 0, False
                self._owner.on_initialised(rank)
                return b"response_to_init pmi_version=1 pmi_subversion=1 rc=0"
            case b"get_maxes":
                limits = (MAX_NAME_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES)
                return b"maxes rc=0 kvsname_max=%d keylen_max=%d vallen_max=%d" % limits
            case b"get_appnum":
                return b"appnum rc=0 appnum=%d" % self._appnums[rank]
            case b"get_my_kvsname":
                self._unnamed.add(rank)
                self._tell_name()
            case b"get_universe_size":
                return b"universe_size rc=0 size=%d" % self._universe
            case b"finalize":
                client.stage = "finalized"
                return b"finalize_ack rc=0"
            case b"abort":
                code = fields.get(b"exitcode", b"")
                valid = code.removeprefix(b"-").isdigit() and len(code) < 12
                message = fields.get(b"message", b"").decode(errors="replace")
                self._owner.on_abort(rank, int(code) if valid else 1, message)
            case b"publish_name" | b"lookup_name" | b"unpublish_name":
                # MPICH escapes nothing, so a name with spaces runs up to the port.
                service, _, port = line.partition(b" service=")[2].partition(b" port=")
                self._owner.on_name(rank, command.removesuffix(b"_name"), service, port)
            case _:
                raise PmiError(f"wrote {line[:60]!r} to its PMI socket, which is not a request")
        return None

    def _put(self, client: _Client, fields: dict[bytes, bytes]) -> bytes:
        key, value = fields.get(b"key", b""), fields.get(b"value", b"")
        if not 0 < len(key) <= MAX_KEY_BYTES or len(value) > MAX_VALUE_BYTES:
            return b"put_result rc=-1 msg=bad_key_or_value_length"
        client.keys += key not in self._values
        if client.keys > MAX_KEYS_PER_RANK:
            raise PmiError(f"put more than {MAX_KEYS_PER_RANK} PMI keys")
        self._values[key] = self._fresh[key] = value
        return b"put_result rc=0"

    def _enter_barrier(self, rank: int) -> None:
        if rank in self._waiting:
            raise PmiError("entered a PMI barrier twice: it may be running two MPI programs")
        self._waiting.add(rank)
        if len(self._waiting) == len(self._clients):
            fresh, self._fresh = self._fresh, {}
            self._has_sent_keys = bool(fresh)
            self._owner.on_barrier(fresh)

    def _read_spawn(self, rank: int, client: _Client, line: bytes) -> None:
        client.spawn = request = client.spawn or SpawnRequest()
        try:
            whole = request.add(line)
        except ValueError as error:
            raise PmiError(f"called MPI_Comm_spawn with a request {error}") from None
        if whole:
            client.spawn = None
            self._owner.on_spawn(rank, request)
