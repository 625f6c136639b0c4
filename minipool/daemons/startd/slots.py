"""All of a node's slots: grants and ends claims, and gives each claim a slot ad of its own."""

from collections.abc import Callable, Iterator
from itertools import count

from minipool.daemons.startd import slot as states
from minipool.daemons.startd.adverts import Adverts
from minipool.daemons.startd.claim import StartdClaim
from minipool.daemons.startd.layout import Layout
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import Grant
from minipool.daemons.startd.rules import submit_side_rules
from minipool.daemons.startd.slot import Slot
from minipool.languages.classad import ClassAd
from minipool.languages.config import Config
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.message import Ad


class Slots:
    def __init__(
        self, node: Node, config: Config, adverts: Adverts, on_vacancy: Callable[[], None]
    ) -> None:
        self._node = node
        self._adverts = adverts
        self._on_vacancy = on_vacancy
        self._no_policy = submit_side_rules(node.ad)
        self._names: dict[str, StartdClaim] = {}  # the advertised claims, by their slots' names
        self.claims: dict[str, StartdClaim] = {}
        self.layout = Layout(node, config)
        self.review()

    @property
    def are_unclaimed(self) -> bool:
        return not self._names

    def reconfigure(self, config: Config) -> None:
        """Claims keep what they have. One whose slot has changed takes no further job."""
        old, self.layout = self.layout.partitions, Layout(self._node, config)
        for name, partition in self.layout.partitions.items():
            if name in old and old[name].spec.partitionable == partition.spec.partitionable:
                partition.slot = old[name].slot
                partition.slot.follow(name, partition.rules)
                partition.show()
        for claim in self._names.values():
            self.layout.account(claim.grant, 1)
        self.reseat()
        for claim in list(self.claims.values()):
            claim.closing = "the node has been reconfigured"
            claim.close_if_idle(claim.closing)
        self.poll()

    def reseat(self) -> None:
        """Names the claims' slots afresh. They keep their names where they can."""
        claims, self._names = list(self._names.values()), {}
        for claim in claims:
            self._place(claim)
        self.review()
        self._adverts.changed()

    def grant(self, asked: Claim, job_ad: Ad) -> StartdClaim | str:
        """The new claim, or why it is refused."""
        job = ClassAd(job_ad)
        grant = self._offer(asked, job)
        if isinstance(grant, str):
            return grant
        claim = self.admit(grant)
        claim.show_owner(job)
        claim.slot.enter(states.MATCHED, f"matched to {asked.submitter}")
        claim.slot.enter(states.IDLE, f"claim {asked.id} granted")
        return claim

    def admit(self, grant: Grant) -> StartdClaim:
        """With no check: also for the grants of the startd before this one."""
        partition = self.layout.partitions.get(grant.claim.slot)
        state = partition.slot.state if partition else states.UNCLAIMED
        slot = Slot(self._node, f"{SUBMIT_SIDE_SLOT}@{self._node.machine}", self._no_policy, state)
        claim = self.claims[grant.claim.id] = StartdClaim(grant, slot, self._adverts, self._remove)
        if claim.is_advertised:
            self.layout.account(grant, 1)
            self._place(claim)
            self._adverts.changed()
        return claim

    def poll(self) -> None:
        for claim in list(self._names.values()):
            claim.poll()
        self.review()

    def review(self) -> None:
        for partition in self.layout.partitions.values():
            partition.slot.latch()
            if partition.name not in self._names and partition.review(bool(self._names)):
                self._adverts.changed()

    def ads(self) -> Iterator[Ad]:
        for partition in self.layout.partitions.values():
            if partition.name not in self._names:
                yield partition.slot.published()
        for claim in self._names.values():
            yield claim.slot.published()

    def validate(self) -> None:
        advertised = [claim for claim in self.claims.values() if claim.is_advertised]
        assert {claim.slot.name: claim for claim in advertised} == self._names
        assert all(claim.is_open for claim in self.claims.values())
        self.layout.validate([claim.grant for claim in advertised])
        # Only claims from before a reconfig or a restart can hold more than there is.
        assert not self.layout.overcommitted or any(claim.closing for claim in advertised)

    def _offer(self, claim: Claim, job: ClassAd) -> Grant | str:
        node = self._node
        if node.leaving:
            return node.leaving.message
        if claim.slot == SUBMIT_SIDE_SLOT and node.host.submit_side:
            return Grant(claim, {}, {})
        if node.draining:
            return node.draining.message
        partition = self.layout.partitions.get(claim.slot)
        if partition is None:
            return f"{node.machine} has no slot {claim.slot}"
        grant = self.layout.offer(partition, claim)
        return grant if isinstance(grant, str) else partition.slot.refusal(job) or grant

    def _place(self, claim: StartdClaim) -> None:
        """A claim whose static slot a reconfig has taken away shows as a dynamic slot."""
        grant, slot, partitions = claim.grant, claim.slot, self.layout.partitions
        partition = partitions.get(grant.claim.slot)
        name = grant.claim.slot
        dynamic = not partition or partition.spec.partitionable or name in self._names
        if dynamic:
            prefix, _, machine = name.partition("@")
            numbers = (n for n in count(1) if f"{prefix}_{n}@{machine}" not in self._names)
            if not grant.number or f"{prefix}_{grant.number}@{machine}" in self._names:
                grant.number = next(numbers)
            name = f"{prefix}_{grant.number}@{machine}"
        governor = partition or next(iter(partitions.values()), None)
        slot.follow(name, governor.rules if governor else self._no_policy)
        slot.show(grant.resources, grant.devices)
        slot.ad.update({f"TotalSlot{name}": amount for name, amount in grant.resources.items()})
        kind = "Dynamic" if dynamic else "Static"
        slot.ad.update({"SlotType": kind, "PartitionableSlot": False, "DynamicSlot": dynamic})
        slot.latch()
        self._names[name] = claim

    def _remove(self, claim: StartdClaim) -> None:
        del self.claims[claim.grant.claim.id]
        if not claim.is_advertised:
            return
        del self._names[claim.slot.name]
        self.layout.account(claim.grant, -1)
        if partition := self.layout.partitions.get(claim.slot.name):
            partition.slot.take_over(claim.slot)
            partition.review(bool(self._names))
        if self._node.draining:
            self.review()
        self._adverts.changed()
        self._on_vacancy()
