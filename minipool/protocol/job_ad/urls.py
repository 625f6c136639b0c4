"""The URLs among a job's files: what they are called, and how to show them safely. No I/O."""

import re
from collections.abc import Iterable

BUILT_IN = ("file", "http", "https")  # the schemes that need no plug-in
PROBE = "transfer plug-ins"  # in a slot's `Probing`
PROBE_SECONDS = 20  # for a plug-in to say what it can do

_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]*"
# The second form is a password with a bare / ? or #, which shows in a port that is no number.
_USER = r"[^/?#]*@|[^/?#\[]*:(?!\d*(?:[/?#]|$)).*@"
_PARTS = rf"(?s)({_SCHEME}://)({_USER})?([^?#]*)(.*)"
_SHORTEST_SECRET = 4  # hiding "1" or "on" wherever it occurs would garble a message


def is_url(text: str) -> bool:
    return "://" in text and re.match(f"{_SCHEME}://", text) is not None


def is_scheme(text: str) -> bool:
    return re.fullmatch(_SCHEME, text) is not None


def scheme(url: str) -> str:
    return url.partition("://")[0].lower()


def file_name(url: str) -> str:
    """What a download is called in the sandbox, or "" if the URL names no file."""
    folder, _, name = _parts(url)[2].rpartition("/")
    is_host = not folder and scheme(url) in ("http", "https")
    return "" if is_host or name in (".", "..") else name


def last_name(path: str) -> str:
    return file_name(path) if is_url(path) else path.rpartition("/")[2]


def extended(url: str, more: str) -> str:
    """The URL with `more` at the end of its path, which is before its query."""
    start, user, path, query = _parts(url)
    more = more.removeprefix("/") if path[-1:] in ("", "/") else more
    return start + user + path + more + query


def shown(url: str) -> str:
    """The URL without its user, password and query, any of which may be a secret. Or a path."""
    if not is_url(url):
        return url
    start, _, path, query = _parts(url)
    return start + path + ("?..." if query else "")


def without_secrets(text: str, urls: Iterable[str]) -> str:
    """Another program's message, with nothing that `shown` leaves out of these or of any URL."""
    secrets: set[str] = set()
    for _, user, _, query in map(_parts, urls):
        secrets.update(user.removesuffix("@").split(":", 1), [query[1:]])
        secrets.update(pair.split("=", 1)[-1] for pair in re.split("[&#]", query[1:]))
    text = re.sub(rf"{_SCHEME}://[^\s'\"]+", lambda url: shown(url[0]), text)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "...")
    return text


def own_plugins(text: object) -> dict[str, str]:
    """The program for each scheme in TransferPlugins, which is "a, b = path; c = path"."""
    found: dict[str, str] = {}
    for entry in filter(str.strip, text.split(";")) if isinstance(text, str) else ():
        schemes, _, path = entry.partition("=")
        found |= {name.strip().lower(): path.strip() for name in schemes.split(",")}
    return found


def _parts(url: str) -> tuple[str, ...]:
    """The scheme with its ://, the user with its @, the host and path, and the query with its ?."""
    match = re.fullmatch(_PARTS, url)
    assert match
    return match.groups("")
