"""Reads PMI-1's spawn request: for each program, lines of NAME=VALUE from `mcmd` to `endcmd`."""

from minipool.mpi.messages import Program

MAX_REQUEST_BYTES = 128 * 1024


class SpawnRequest:
    def __init__(self) -> None:
        self.programs: list[Program] = []
        self.values: dict[bytes, bytes] = {}  # keys that the children find already put
        self._fields: dict[bytes, bytes] = {}
        self._size = 0

    def add(self, line: bytes) -> bool:
        """Takes a line, and says if it was the last. A ValueError's text follows "a request "."""
        self._size += len(line) + 1
        if self._size > MAX_REQUEST_BYTES:
            raise ValueError(f"of over {MAX_REQUEST_BYTES} bytes")
        if line.strip() != b"endcmd":
            name, equals, value = line.partition(b"=")
            known = equals and name.rstrip(b"0123456789_") in _NAMES
            if known and name not in self._fields:
                self._fields[name] = value
            elif self._fields:  # MPICH sends a value's line breaks as they are
                self._fields[next(reversed(self._fields))] += b"\n" + line
            return False
        try:
            self._add_program()
            return int(self._fields[b"totspawns"]) <= len(self.programs)
        except (KeyError, ValueError):
            raise ValueError("that is malformed") from None
        finally:
            self._fields = {}

    def _add_program(self) -> None:
        fields, info = self._fields, self._pairs(b"info")
        arguments = [fields[b"arg%d" % (n + 1)] for n in range(int(fields.get(b"argcnt", 0)))]
        if (count := int(fields[b"nprocs"])) < 0:
            raise ValueError(count)
        argv = [fields[b"execname"], *arguments]
        self.programs.append(Program(argv, count, info.get(b"wdir", b""), info.get(b"path", b"")))
        self.values |= self._pairs(b"preput")

    def _pairs(self, kind: bytes) -> dict[bytes, bytes]:
        return {
            self._fields[b"%s_key_%d" % (kind, n)]: self._fields[b"%s_val_%d" % (kind, n)]
            for n in range(int(self._fields.get(b"%s_num" % kind, 0)))
        }


_NAMES = frozenset(
    b"mcmd nprocs execname totspawns spawnssofar argcnt arg "
    b"preput_num preput_key preput_val info_num info_key info_val".split()
)
