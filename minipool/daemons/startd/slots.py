"""All of a node's slots: grants and ends claims, and gives each claim a slot ad of its own."""

from collections.abc import Callable, Iterator
from itertools import chain, count

from minipool.daemons.startd import slot as states
from minipool.daemons.startd.advertiser import Advertiser
from minipool.daemons.startd.claim import StartdClaim
from minipool.daemons.startd.layout import SlotLayout
from minipool.daemons.startd.node import Node
from minipool.daemons.startd.record import Grant
from minipool.daemons.startd.rules import submit_side_rules
from minipool.daemons.startd.slot import Slot
from minipool.languages.classad import ClassAd
from minipool.languages.config import Config
from minipool.languages.config.gpus import GPUS
from minipool.protocol.claims import SUBMIT_SIDE_SLOT, Claim
from minipool.protocol.message import Ad


class Slots:
    def __init__(
        self, node: Node, config: Config, advertiser: Advertiser, on_claim_end: Callable[[], None]
    ) -> None:
        self._node = node
        self._advertiser = advertiser
        self._on_claim_end = on_claim_end
        self._no_policy = submit_side_rules(node.ad)
        self._names: dict[str, StartdClaim] = {}  # the advertised claims, by their slots' names
        self.claims: dict[str, StartdClaim] = {}
        self.layout = SlotLayout(node, config)
        self.update_state()

    @property
    def are_unclaimed(self) -> bool:
        return not self._names

    def reconfigure(self, config: Config, only_gpus: bool = False) -> None:
        """Takes a new layout. Claims keep what they have; those it may affect take no new job."""
        old, self.layout = self.layout.slots, SlotLayout(self._node, config)
        for name, parent in self.layout.slots.items():
            if name in old and old[name].spec.partitionable == parent.spec.partitionable:
                parent.slot = old[name].slot
                parent.slot.follow(name, parent.rules)
                parent.slot.hide(old[name].spec.resources)
                parent.show()
        for claim in self._names.values():
            self.layout.account(claim.grant, 1)
        self.rename_claimed()
        for claim in list(self.claims.values()):
            if claim.grant.devices.get(GPUS) or not only_gpus:
                claim.closing = "the node has been reconfigured"
                claim.close_if_idle(claim.closing)
        self.poll()

    def rename_claimed(self) -> None:
        """Names the claims' slots afresh. They keep their names where they can."""
        claims, self._names = list(self._names.values()), {}
        for claim in claims:
            self._place(claim)
        self.update_state()
        self._advertiser.changed()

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
        """Makes a claim with no check, as is also done for those of the startd before this one."""
        parent = self.layout.slots.get(grant.claim.slot)
        state = parent.slot.state if parent else states.UNCLAIMED
        slot = Slot(self._node, f"{SUBMIT_SIDE_SLOT}@{self._node.machine}", self._no_policy, state)
        claim = StartdClaim(grant, slot, self._advertiser, self._remove)
        self.claims[grant.claim.id] = claim
        if claim.is_advertised:
            self.layout.account(grant, 1)
            self._place(claim)
            self._advertiser.changed()
        return claim

    def poll(self) -> None:
        for claim in list(self._names.values()):
            claim.poll()
        self.update_state()

    def update_state(self) -> None:
        for parent in self.layout.slots.values():
            parent.slot.latch()
            if parent.name not in self._names and parent.update_state(bool(self._names)):
                self._advertiser.changed()

    def ads(self) -> Iterator[Ad]:
        for parent in self.layout.slots.values():
            if parent.name not in self._names:
                yield parent.slot.published()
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
        if node.shutdown:
            return node.shutdown.message
        if claim.slot == SUBMIT_SIDE_SLOT and node.host.submit_side:
            return Grant(claim, {}, {})
        if node.draining:
            return node.draining.message
        parent = self.layout.slots.get(claim.slot)
        if parent is None:
            return f"{node.machine} has no slot {claim.slot}"
        grant = self.layout.offer(parent, claim, job)
        return grant if isinstance(grant, str) else parent.slot.refusal(job) or grant

    def _place(self, claim: StartdClaim) -> None:
        """Names a claim's slot: a dynamic one too if a reconfig has taken its static slot away."""
        grant, slot, configured = claim.grant, claim.slot, self.layout.slots
        parent = configured.get(grant.claim.slot)
        name = grant.claim.slot
        dynamic = not parent or parent.spec.partitionable or name in self._names
        if dynamic:
            prefix, _, machine = name.partition("@")
            numbers = chain([grant.number or 1], count(1))
            grant.number = next(n for n in numbers if f"{prefix}_{n}@{machine}" not in self._names)
            name = f"{prefix}_{grant.number}@{machine}"
        policy_from = parent or next(iter(configured.values()), None)
        slot.follow(name, policy_from.rules if policy_from else self._no_policy)
        slot.show(grant.resources, grant.devices)
        if GPUS in grant.devices:
            slot.ad.update(self._node.gpus.slot_attributes(grant.devices[GPUS]))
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
        if parent := self.layout.slots.get(claim.slot.name):
            parent.slot.take_over(claim.slot)
            parent.update_state(bool(self._names))
        if self._node.draining:
            self.update_state()
        self._advertiser.changed()
        self._on_claim_end()
