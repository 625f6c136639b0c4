"""Prepares a home for its daemons: folders, keys, ports and checked settings."""

import os
from collections.abc import Collection, Hashable
from pathlib import Path

from minipool.errors import MinipoolError
from minipool.languages.config import Config
from minipool.languages.config.checking import check_config
from minipool.languages.config.facts import detect_facts
from minipool.languages.config.gpus import LOCAL_NODES_SETTING, NodeGroup, groups_to_text
from minipool.languages.config.loading import load_config
from minipool.languages.config.slots import gpu_setting, slot_layout
from minipool.languages.config.snapshot import load_snapshot, save_snapshot
from minipool.protocol.identity import Principal, Role
from minipool.runtime.net.keys import KeyPair, Keyring
from minipool.system import ports
from minipool.system.home import Contact, Home, login_name
from minipool.system.host import part, usable_cpus
from minipool.system.layout import MAX_LOCAL_NODES, PoolLayout

WILDCARDS = {"0.0.0.0": ports.LOOPBACK, "::": "::1"}
LEAST_NODE_MEMORY_MB = 128  # what a job asks for by default

# In a pool that root runs, other users pass through some folders; everything else is private.
_SHARED_MODES = {
    "": 0o711,
    "config": 0o711,
    "keys": 0o711,
    "keys/users": 0o711,
    "run": 0o711,
    "nodes": 0o711,
    "spool": 0o711,
    "output": 0o1733,
    "state": 0o700,
    "log": 0o700,
}


def make_folders(home: Home) -> None:
    shared = os.geteuid() == 0
    try:
        home.root.parent.mkdir(parents=True, exist_ok=True)
        for name, mode in _SHARED_MODES.items():
            folder = home.root / name
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
            if folder.stat().st_uid != os.geteuid() and name:
                raise MinipoolError(f"The pool in {home.root} belongs to another user.")
            if shared:
                folder.chmod(mode | (0 if name else folder.stat().st_mode))
    except OSError as error:
        raise MinipoolError(
            f"Cannot keep a pool in {home.root}: {error.strerror}. Set MINIPOOL_HOME to a folder "
            "of your own."
        ) from None


def make_head_keys(home: Home) -> KeyPair:
    _ensure_key(home, home.user_key_file(login_name()), "admin", login_name())
    return _ensure_key(home, home.daemon_key_file, "daemon", "the head")


def _ensure_key(home: Home, path: Path, role: Role, name: str) -> KeyPair:
    if path.exists():
        return KeyPair.load(path)
    key = KeyPair.generate()
    Keyring(home).admit(key.public, Principal(role, name))
    key.save(path)
    return key


def check_may_be_head(home: Home, layout: PoolLayout) -> None:
    if os.path.exists(home.contact_file) and not (contact := home.contact()).bound:
        raise MinipoolError(
            f"{home.root} is logged in to the pool at {contact.host}. For a pool of your own, set "
            "MINIPOOL_HOME to another folder, or delete this one."
        )
    joined = {who.name.lower() for who in Keyring(home).entries().values() if who.role == "node"}
    if clash := next((name for name in layout.machines() if name.lower() in joined), None):
        raise MinipoolError(
            f"A host has joined as {clash}, so no node here can have that name. Ask for fewer "
            f"--nodes, or run: minipool node revoke {clash}"
        )


def publish_contact(
    home: Home,
    layout: PoolLayout,
    earlier: PoolLayout,
    server_key: str,
    reservation: ports.PortReservation,
) -> None:
    """Chooses the head's ports, and writes down how to reach it.

    Other hosts remember the port of a pool that listens, so only a private pool's may move.
    """
    host, port = ports.parse_listen(layout.listen)
    address = ports.resolve(host)
    before = home.contact().port if os.path.exists(home.contact_file) else None
    if layout.listen is None:
        port = ports.choose(address, None, None if home.move_file.exists() else before, reservation)
    else:
        if before is None:  # a new home may replace one that has just been deleted
            ports.await_release(address, port or ports.DEFAULT_PORT)
        kept = before if layout.listen == earlier.listen else None
        port = ports.choose(address, port or kept, ports.DEFAULT_PORT, reservation)
    contact = Contact(WILDCARDS.get(address, address), port, server_key, address)
    home.save_contact(contact)


def closed_to_others(home: Home) -> str | None:
    """Why other accounts cannot get into this home, if they cannot."""
    for folder in reversed(home.root.resolve().parents):
        if folder.exists() and not folder.stat().st_mode & 0o001:
            return (
                f"other accounts cannot get through {folder} to {home.root}. Set MINIPOOL_HOME to "
                "a folder such as /var/lib/minipool"
            )
    return None


def why_exclusive(home: Home, layout: PoolLayout) -> str | None:
    """Why a joined node takes only the jobs of its own account and of root, if it does."""
    if layout.joined_as and os.geteuid() == 0:
        return closed_to_others(home)
    if layout.shared_pool:
        return f"any other user's would have {login_name()}'s rights. Join as root to serve all"
    return None


def read_configs(home: Home, layout: PoolLayout) -> dict[str | None, Config]:
    """The pool's settings under None, and each node's under its name. Raises if any is wrong."""
    if (layout.nodes or 0) > MAX_LOCAL_NODES:
        raise MinipoolError(f"One host runs at most {MAX_LOCAL_NODES} nodes, not {layout.nodes}.")
    machines = layout.machines()
    host = layout.host()
    facts = {"LOCAL_DIR": str(home.root), "FULL_HOSTNAME": host, "HOSTNAME": host.partition(".")[0]}
    if layout.first_host_name:
        facts["UID_DOMAIN"] = layout.first_host_name
    given = {"NUM_CPUS": layout.cpus, "MEMORY": layout.memory}
    overrides = {name: str(value) for name, value in given.items() if value is not None}
    if layout.joined_as:
        # Cloned machines and containers have the head's host name, but not its files.
        facts["FILESYSTEM_DOMAIN"] = f"{layout.joined_as}.joined"
    if why_exclusive(home, layout):
        overrides["START"] = f'($(START)) && member(TARGET.Owner, {{"{login_name()}", "root"}})'
    pool = load_config(layout.configs, facts=facts, overrides=overrides)
    check_config(pool)
    configs: dict[str | None, Config] = {None: pool}
    known: dict[Hashable, Config] = {}
    detected = detect_facts(str(home.root))
    for number, machine in enumerate(machines, 1):
        files = (*layout.configs, *(path for n, path in layout.node_configs if n == number))
        own = _node_facts(detected, number - 1, len(machines))
        if (key := (files, *own.values())) not in known:
            known[key] = _node_config(files, facts | own, overrides, layout)
        configs[machine] = known[key]
    if len(machines) > 1:
        _share_gpus({machine: configs[machine] for machine in machines})
    return configs


def _share_gpus(nodes: dict[str, Config]) -> None:
    """Tells each node which GPUs the others ask for, so that no two offer the same."""
    groups: dict[object, NodeGroup] = {}
    for machine, config in nodes.items():
        if setting := gpu_setting(config):
            key = (repr(setting), config.origin("MACHINE_RESOURCE_GPUs"))
            groups.setdefault(key, NodeGroup([], setting)).machines.append(machine)
    text = groups_to_text(list(groups.values()))
    for config in nodes.values():
        config.table.set(LOCAL_NODES_SETTING, text)


def _node_facts(host: dict[str, str], number: int, count: int) -> dict[str, str]:
    """What one of `count` local nodes detects: its part of the host, and enough for a job."""
    cpus = len(part(range(int(host["DETECTED_CPUS"])), number, count))
    memory = int(host["DETECTED_MEMORY"]) // count
    return {
        "DETECTED_CPUS": str(max(cpus, 1)),
        "DETECTED_MEMORY": str(max(memory, LEAST_NODE_MEMORY_MB)),
    }


def _node_config(
    files: tuple[str, ...], facts: dict[str, str], overrides: dict[str, str], layout: PoolLayout
) -> Config:
    config = load_config(files, subsystem="STARTD", facts=facts, overrides=overrides)
    wanted = "STARTD" in map(str.upper, config.names("DAEMON_LIST"))
    if layout.nodes == 0 or not (wanted or layout.nodes or layout.joined_as):
        config = load_config(files, subsystem="STARTD", facts=facts, overrides={"NUM_CPUS": "0"})
    if files:
        check_config(config)
        slot_layout(config)
    return config


def working_machines(home: Home, layout: PoolLayout) -> list[str]:
    """This host's nodes, less the one of a head that runs only local jobs."""
    machines = layout.machines()
    if layout.nodes or layout.joined_as:
        return machines
    config = load_snapshot(home.config_snapshot(machines[0]), "STARTD")
    return machines if config.integer("NUM_CPUS") else []


def too_many_to_bind(nodes: Collection[Config], is_asked: bool = False) -> list[str]:
    """A note, if jobs ask for cores, or get them by default, on a host that offers too many."""
    if not is_asked and not any(config.boolean("ASSIGN_CPU_AFFINITY") for config in nodes):
        return []
    serving = (config for config in nodes if config.integer("NUM_CPUS"))
    offered = sum(slot.resources["Cpus"] for config in serving for slot in slot_layout(config))
    note = (
        f"This host offers {offered} CPUs and has {usable_cpus()}, so it cannot give every job "
        "cores of its own. A job that finds too few free runs unbound."
    )
    return [note] if offered > usable_cpus() else []


def save_configs(home: Home, configs: dict[str | None, Config]) -> set[str]:
    """Puts the settings in force for daemons that start or are told. Returns their stamps."""
    return {
        save_snapshot(config, home.config_snapshot(machine), 0o644)
        for machine, config in configs.items()
    }
