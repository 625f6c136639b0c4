"""What the mover asks of the URL helper, and what the helper answers."""

from typing import NamedTuple

from minipool.protocol.ids import Account
from minipool.protocol.job_ad import urls
from minipool.protocol.message import Record
from minipool.protocol.transfer import UrlSettings

MAX_CAUSE_CHARACTERS = 500
STOP_SECONDS = 1.0  # from SIGTERM, on which drafts are removed, to SIGKILL


class Copy(NamedTuple):
    url: str
    path: str


class Request(Record):
    copies: list[Copy]
    upload: bool
    account: Account | None  # None stays as it is
    directory: str
    own_plugins: dict[str, str]  # the job's, by scheme
    settings: UrlSettings


class Failure(NamedTuple):
    number: int  # an errno, an HTTP status, or a plug-in's exit status
    message: str


def failure(copy: Copy, upload: bool, number: int, cause: str) -> Failure:
    """Says that a copy failed, on one line, and with no secret of its URL."""
    cause = " ".join(urls.without_secrets(cause, [copy.url]).split())[:MAX_CAUSE_CHARACTERS]
    doing = f"upload {copy.path} to" if upload else "fetch"
    text = f"cannot {doing} {urls.shown(copy.url)}: {cause}"
    return Failure(number, text.encode(errors="backslashreplace").decode())
