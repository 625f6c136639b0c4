"""Between the schedd and the negotiator.

The schedd is the authority on claims. When the link comes up the negotiator forgets all requests,
nodes and claims, and the schedd sends them again, then `Synced`. A slot's free resources are its
totals less the claims known here, so a stale slot ad can never cause an overcommitment.
"""

from minipool.protocol.claims import Cause, Claim
from minipool.protocol.message import Ad, Answer, Message, Question, Record, Synced
from minipool.protocol.replies import Reasons
from minipool.protocol.survey import Survey, Surveyed


class Part(Record):
    """Slots of one kind in a request: `count` of them for a gang, always 1 for a serial job."""

    ad: Ad  # a whole job ad, standing for every job of the request
    count: int = 1


class ResourceRequest(Message):
    """One waiting gang, or a group of serial jobs that match alike. Its parts never change."""

    id: int
    submitter: str  # the account that is charged
    priority: int
    gang: bool
    parts: list[Part]


class RequestCount(Message):
    """How many jobs of a request wait. It follows each `ResourceRequest`, which is kept at 0 too.

    Matches may cross this message, so those sent beyond `matches_seen` come off `count`.
    A falling count is reported lazily; the schedd gives back a claim that it cannot use.
    """

    request_id: int
    count: int
    matches_seen: int
    job: str  # the first of them
    submitted: float  # its QDate
    predicted: float | None  # run time in seconds
    stated: float | None  # the user's own estimate or limit


class Withdraw(Message):
    request_id: int


class NodeUp(Message):
    """The schedd can reach this startd. Only such machines' slots may be matched."""

    machine: str


class NodeDown(Message):
    machine: str


class ClaimExists(Message):
    """A claim that no `Match` on this link made."""

    claim: Claim


class ClaimBusy(Message):
    """What runs on a claim now. Reported lazily, so short jobs may never appear."""

    claim: str
    job: str
    gang: bool
    started: float  # wall clock
    predicted: float | None
    stated: float | None


class ClaimEnded(Message):
    """A claim is over. With a `refusal` the startd turned the job down: do not offer it at once."""

    claim: str
    refusal: str | None = None


class Explain(Question[Reasons]):
    """Why does this wait?

    With `only_permanent`, only what would keep it waiting on an empty pool is reported.
    """

    request: ResourceRequest  # its id is that of a live request, or 0
    job: str
    only_permanent: bool = False


class ExplainMachine(Question[Reasons]):
    """Why does this machine take nothing?"""

    machine: str


class Priorities(Question[list[Ad]]):
    """Asks for the accounts as ads, after making any change to `submitter`'s."""

    submitter: str | None = None
    factor: float | None = None
    reset_usage: bool = False
    ceiling: float | None = None  # a negative one removes it

    @property
    def changes(self) -> bool:
        return self.factor is not None or self.reset_usage or self.ceiling is not None


class SignificantAttributes(Message):
    """The job attributes (lower case) that slots and negotiator policy can read."""

    attributes: list[str]


class Match(Message):
    """Claims for one serial job, or for a whole gang in the order of its parts."""

    request_id: int
    claims: list[Claim]


class StopReuse(Message):
    """Start no further job on these claims: someone else should have the resources next."""

    claims: list[str]


class Preempt(Message):
    """Evict what runs on this claim, with its retirement time, then end the claim."""

    claim: str
    cause: Cause


class IdleReason(Message):
    """The short reason that `q` shows for a request's jobs. Sent when it changes."""

    request_id: int
    reason: str
    expected_start: float | None = None  # wall clock


ToNegotiator = (
    ResourceRequest
    | RequestCount
    | Withdraw
    | NodeUp
    | NodeDown
    | ClaimExists
    | ClaimBusy
    | ClaimEnded
    | Synced
    | Explain
    | ExplainMachine
    | Priorities
    | Survey
)
FromNegotiator = (
    SignificantAttributes | Match | StopReuse | Preempt | IdleReason | Answer | Surveyed
)
