"""The ports that a job's processes have published with MPI_Publish_name. No I/O."""

from minipool.mpi.messages import NameRequest

MAX_NAMES = 1024


class NameService:
    def __init__(self) -> None:
        self._ports: dict[bytes, bytes] = {}

    def serve(self, request: NameRequest) -> bytes:
        """Publishes, looks up or unpublishes a name, and returns the PMI answer."""
        port = self._ports.get(request.service)
        if request.command == b"publish":
            if port is not None or len(self._ports) >= MAX_NAMES:
                return b"publish_result rc=1 msg=name_taken_or_too_many_names"
            self._ports[request.service] = request.port
        elif port is None:
            return b"%s_result rc=1 msg=service_not_found" % request.command
        elif request.command == b"lookup":
            return b"lookup_result rc=0 port=%s" % port
        else:
            del self._ports[request.service]
        return b"%s_result rc=0" % request.command
