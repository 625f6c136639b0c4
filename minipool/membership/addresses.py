"""Which of the head's addresses go into a token, and the order in which a host tries them."""

import contextlib
import ipaddress
import re
import socket

import psutil

from minipool.errors import MinipoolError
from minipool.system.home import Contact
from minipool.system.ports import parse_listen

MAX_ADDRESSES = 8

Interface = ipaddress.IPv4Interface | ipaddress.IPv6Interface

# Bridges to a host's own containers and virtual machines: many hosts have the same address there.
_INWARD = ("docker", "br-", "virbr", "lxc", "lxd", "podman", "cni")


def offered(contact: Contact, given: str | None) -> tuple[list[str], int]:
    """The addresses and port for a token. `given` is what the outside calls this host."""
    if given is not None:
        host, port = parse_listen(given, "--address")
        if not re.fullmatch(r"[\w.:-]{1,253}", host, re.ASCII) or host in ("0.0.0.0", "::"):
            raise MinipoolError(f"--address {given}: name the head as other hosts reach it.")
        return [host], port or contact.port
    bound = ipaddress.ip_address(contact.bound)
    if not bound.is_unspecified:
        return [contact.host], contact.port
    usable = (each.ip for each in _interfaces() if each.version == bound.version)
    hosts = [str(ip) for ip in usable if not (ip.is_loopback or ip.is_link_local)]
    return hosts[:MAX_ADDRESSES] or [contact.host], contact.port


def nearest_first(hosts: list[str]) -> list[str]:
    """First those on one of this host's networks, and last those that it has itself."""
    if len(hosts) == 1:
        return hosts
    mine = _interfaces()

    def remoteness(host: str) -> int:
        ip = ipaddress.ip_address(host)
        if any(ip == each.ip for each in mine):
            return 2
        return 0 if any(ip in each.network for each in mine) else 1

    return sorted(hosts, key=remoteness)


def by_name(contact: Contact, names: list[str]) -> Contact:
    """The contact with a name in place of its address, if here one stands for that address alone.

    A name is looked up again at each connection, so it finds a head that has moved.
    """
    if contact.host in ("127.0.0.1", "::1") or not re.fullmatch(r"[\d.]+|.*:.*", contact.host):
        return contact
    family = socket.AF_INET6 if ":" in contact.host else socket.AF_INET
    for name in names:
        with contextlib.suppress(OSError, UnicodeError):
            if {entry[4][0] for entry in socket.getaddrinfo(name, None, family)} == {contact.host}:
                return contact._replace(host=name, ipv6=family == socket.AF_INET6)
    return contact


def is_loopback(host: str) -> bool:
    return host in ("::1", "localhost") or host.startswith("127.")


def _interfaces() -> list[Interface]:
    states, found = psutil.net_if_stats(), []
    by_name = sorted(psutil.net_if_addrs().items(), key=lambda pair: pair[0].startswith(_INWARD))
    for name, entries in by_name:
        if name in states and not states[name].isup:
            continue
        for entry in entries:
            if entry.family in (socket.AF_INET, socket.AF_INET6) and entry.netmask:
                bits = int(ipaddress.ip_address(entry.netmask)).bit_count()
                found.append(ipaddress.ip_interface(f"{entry.address.partition('%')[0]}/{bits}"))
    return found
