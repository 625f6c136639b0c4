"""The shape that `up` or `join` gave this host, remembered so that a bare `up` brings it back."""

import os
from typing import Any, NamedTuple

from minipool.system.home import Home, read_document, write_document

MAX_LOCAL_NODES = 256


class PoolLayout(NamedTuple):
    nodes: int | None = None  # None: one node, named after the host
    cpus: int | None = None
    memory: int | None = None
    configs: tuple[str, ...] = ()
    node_configs: tuple[tuple[int, str], ...] = ()
    listen: str | None = None
    joined_as: str | None = None  # on a host that joined another's pool: its node's name
    shared_pool: bool = False  # on such a host: whether root runs the head, for several users
    host_name: str | None = None  # what the host was called at the first start, and stays called
    first_host_name: str | None = None  # once `up --reset` has changed that; users' names keep it

    @classmethod
    def load(cls, home: Home) -> "PoolLayout":
        try:
            stored = cls(**read_document(f"{home.path}/layout.json"))
        except FileNotFoundError:
            return cls()
        pairs = tuple((number, path) for number, path in stored.node_configs)
        try:
            stored = stored._replace(**read_document(f"{home.path}/name.json"))
        except FileNotFoundError:  # the first release wrote none
            if owner := home.owner():
                stored = stored._replace(host_name=owner.host.name)
        return stored._replace(configs=tuple(stored.configs), node_configs=pairs)

    def with_options(self, options: dict[str, Any]) -> "PoolLayout":
        """This layout, changed by those options that were given."""
        return self._replace(**{k: v for k, v in options.items() if v not in (None, ())})

    def reset(self) -> "PoolLayout":
        """This layout without its options, and with the host's present name."""
        name = os.uname().nodename
        first = self.first_host_name or (self.host() if self.host() != name else None)
        kept = PoolLayout(joined_as=self.joined_as, shared_pool=self.shared_pool)
        return kept._replace(host_name=name, first_host_name=first)

    def save(self, home: Home) -> None:
        """Stores it. The names go apart, so that first-release clients can read the rest."""
        fields = self._asdict()
        names = {field: fields.pop(field) for field in ("host_name", "first_host_name")}
        write_document(f"{home.path}/name.json", names, 0o644)
        write_document(f"{home.path}/layout.json", fields, 0o644)

    def host(self) -> str:
        return self.host_name or os.uname().nodename

    def machines(self) -> list[str]:
        """This host's node names. With no nodes, one startd without slots runs local jobs."""
        if self.joined_as is not None:
            return [self.joined_as]
        if not self.nodes:
            return [self.host()]
        return [f"node{number}" for number in range(1, self.nodes + 1)]
