"""Between the schedd and the negotiator.

The schedd is the authority on claims. When the link comes up the negotiator forgets all demands,
nodes and claims, and the schedd sends them again, then `Synced`. A slot's free resources are its
totals less the claims known here, so a stale slot ad can never cause an overcommitment.
"""

from minipool.protocol.claims import Cause, Claim
from minipool.protocol.message import Ad, Answer, Message, Record, Synced


class Part(Record):
    """Slots of one kind: `count` of them for a gang, always 1 for a serial job."""

    ad: Ad  # a whole job ad, standing for every job of the demand
    count: int = 1


class Demand(Message):
    """One waiting gang, or a group of serial jobs that match alike. Its parts never change."""

    id: int
    submitter: str  # who is charged: the accounting group if there is one, else the user
    priority: int
    gang: bool
    parts: list[Part]


class Backlog(Message):
    """How many jobs of a demand wait. It follows each `Demand`; at 0 the demand is kept, unserved.

    Matches may cross this message, so those sent beyond `matches_seen` come off `count`.
    A falling count is reported lazily; the schedd gives back a claim that it cannot use.
    """

    demand: int
    count: int
    matches_seen: int
    job: str  # the first of them
    submitted: float  # its QDate
    predicted: float | None  # run time in seconds
    stated: float | None  # the user's own estimate or limit


class Withdraw(Message):
    demand: int


class NodeUp(Message):
    """The schedd can reach this startd. Only such machines' slots may be matched."""

    machine: str


class NodeDown(Message):
    machine: str


class ClaimHeld(Message):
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
    """With a `refusal`, the startd turned the job down: do not offer it that slot at once."""

    claim: str
    refusal: str | None = None


class Explain(Message):
    """Why does this wait? Answered with {"reasons": [...]}, the entries of `why --json`.

    With `only_permanent`, only what would keep it waiting on an empty pool is reported.
    """

    question: int
    demand: Demand  # its id is that of a live demand, or 0
    job: str
    only_permanent: bool = False


class ExplainMachine(Message):
    """Why does this machine take nothing? Answered like `Explain`."""

    question: int
    machine: str


class Priorities(Message):
    """Answered with the list of accounts as ads, after any change to `submitter`'s."""

    question: int
    submitter: str | None = None
    factor: float | None = None
    reset_usage: bool = False


class Significant(Message):
    """The job attributes (lower case) that slots and negotiator policy can read."""

    attributes: list[str]


class Match(Message):
    """Claims for one serial job, or for a whole gang in the order of its parts."""

    demand: int
    claims: list[Claim]


class Recall(Message):
    """Start no further job on these claims: someone else should have the resources next."""

    claims: list[str]


class Preempt(Message):
    """Evict what runs on this claim, with its retirement time, then end the claim."""

    claim: str
    cause: Cause


class Waiting(Message):
    """The short reason that `q` shows for a demand's jobs. Sent when it changes."""

    demand: int
    reason: str
    expected_start: float | None = None  # wall clock


ToNegotiator = (
    Demand
    | Backlog
    | Withdraw
    | NodeUp
    | NodeDown
    | ClaimHeld
    | ClaimBusy
    | ClaimEnded
    | Synced
    | Explain
    | ExplainMachine
    | Priorities
)
FromNegotiator = Significant | Match | Recall | Preempt | Waiting | Answer
