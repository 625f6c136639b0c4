"""The schemes that need no plug-in: file, http and https. Only the URL helper imports this."""

import encodings.idna  # noqa: F401  # this and netrc load late, when Python may be out of reach
import errno
import netrc  # noqa: F401
import os
import shutil
import ssl
import stat
import tempfile
import time
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from minipool.protocol.job_ad import urls
from minipool.protocol.transfer import UrlSettings
from minipool.transfer.names import DRAFT_PREFIX
from minipool.transfer.urls.request import Copy, Failure, failure
from minipool.version import __version__

BLOCK_BYTES = 1024 * 1024
MAX_REDIRECTS = 20
LONGEST_PAUSE_SECONDS = 30

_CERTIFICATE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_NETWORK_ERRORS = (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError)


class _StatusError(Exception):
    def __init__(self, response: requests.Response) -> None:
        super().__init__(f"the server answered {response.status_code} {response.reason}")
        self.status = response.status_code


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> str | None:
        """After other redirects an upload would lose its body, and seem to succeed."""
        keeps_body = (HTTPStatus.TEMPORARY_REDIRECT, HTTPStatus.PERMANENT_REDIRECT)
        if resp.request.method == "PUT" and resp.status_code not in keeps_body:
            return None
        return super().get_redirect_target(resp)


def transfer(copy: Copy, upload: bool, settings: UrlSettings) -> Failure | None:
    """Makes one copy, and tries again after a failure that may pass."""
    tries = 0
    while True:
        tries += 1
        try:
            if urls.scheme(copy.url) == "file":
                (_put_file if upload else _get_file)(copy)
            else:
                with _session() as session:
                    (_put if upload else _get)(session, copy, settings.timeout)
            return None
        except Exception as error:
            if tries > settings.retries or not _may_pass(error):
                number, cause = _explain(error, settings.timeout)
                return failure(copy, upload, number, cause + f" ({tries} tries)" * (tries > 1))
        time.sleep(min(2 ** (tries - 1), LONGEST_PAUSE_SECONDS))


def _session() -> requests.Session:
    session = _Session()
    session.max_redirects = MAX_REDIRECTS
    session.headers["User-Agent"] = f"minipool/{__version__}"
    session.headers["Accept-Encoding"] = "identity"
    return session


def _request(
    session: requests.Session, method: str, url: str, timeout: float, body: object = None
) -> requests.Response:
    system = ssl.get_default_verify_paths()
    trusted = (*map(os.environ.get, _CERTIFICATE_VARIABLES), system.cafile, system.capath)
    user, password = requests.utils.get_auth_from_url(url)
    if not password:  # it may be a token alone
        user = unquote(urlsplit(url).username or "")
    auth = (user.encode(), password.encode()) if user or password else None  # else in Latin-1
    return session.request(
        method,
        url,
        data=body,  # type: ignore[arg-type]
        auth=auth,  # type: ignore[arg-type]
        timeout=timeout,
        verify=next(filter(None, trusted), True),
        stream=True,
    )


def _get(session: requests.Session, copy: Copy, timeout: float) -> None:
    """urllib3 raises if the body is short. It is not decoded, so a .gz stays compressed."""
    with _request(session, "GET", copy.url, timeout) as response:
        if response.status_code not in (HTTPStatus.OK, HTTPStatus.NON_AUTHORITATIVE_INFORMATION):
            raise _StatusError(response)
        with open(copy.path, "wb") as file:
            file.writelines(response.raw.stream(BLOCK_BYTES, decode_content=False))


def _put(session: requests.Session, copy: Copy, timeout: float) -> None:
    with open(copy.path, "rb") as file:
        body = file if os.path.getsize(copy.path) else b""  # or it would be sent in chunks
        with _request(session, "PUT", copy.url, timeout, body) as response:
            if response.status_code // 100 != 2:
                raise _StatusError(response)


def _get_file(copy: Copy) -> None:
    _copy_file(_path_of(copy.url), copy.path)


def _put_file(copy: Copy) -> None:
    """The destination is the old file or the whole new one."""
    folder = os.path.dirname(path := os.path.realpath(_path_of(copy.url)))
    if os.path.exists(path):
        _require_regular(path)
    os.makedirs(folder, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=DRAFT_PREFIX, dir=folder)
    try:
        _copy_file(copy.path, draft)
        os.fsync(descriptor)
        os.rename(draft, path)
    except BaseException:
        os.unlink(draft)
        raise
    finally:
        os.close(descriptor)
    descriptor = os.open(folder, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def _copy_file(source: str, target: str) -> None:
    mode = _require_regular(source)
    shutil.copyfile(source, target)
    os.chmod(target, mode & 0o777)


def _require_regular(path: str) -> int:
    if not stat.S_ISREG(mode := os.stat(path).st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "it is not a file")
    return mode


def _path_of(url: str) -> str:
    parts = urlsplit(url)
    if parts.netloc not in ("", "localhost"):
        raise OSError(errno.EINVAL, "a file URL has three slashes, as in file:///data/a")
    return unquote(parts.path, errors="surrogateescape")


def _may_pass(error: Exception) -> bool:
    if isinstance(error, _StatusError):
        return error.status in _PASSING_STATUSES
    is_untrusted = isinstance(_root(error), ssl.SSLCertVerificationError)
    return isinstance(error, _NETWORK_ERRORS) and not is_untrusted


def _explain(error: Exception, timeout: float) -> tuple[int, str]:
    """A failure's number and cause. The libraries' own messages bury that, and quote the URL."""
    root = _root(error)
    where = "through the proxy: " if isinstance(error, requests.exceptions.ProxyError) else ""
    if isinstance(error, _StatusError):
        return error.status, str(error)
    if isinstance(error, requests.exceptions.InvalidSchema) and "adapters" in str(error):
        return errno.EPROTONOSUPPORT, "it redirects to a URL that is neither http nor https"
    if isinstance(error, requests.exceptions.InvalidURL):
        return errno.EINVAL, "it, its redirect or the job's proxy is not a valid URL"
    if isinstance(root, TimeoutError):
        return errno.ETIMEDOUT, f"{where}nothing moved for {timeout:g} s (URL_TRANSFER_TIMEOUT)"
    if isinstance(error, urllib3.exceptions.ProtocolError):
        return errno.EIO, "the connection ended before the whole file had arrived"
    if isinstance(root, ssl.SSLCertVerificationError):
        fix = "to trust another authority, set SSL_CERT_FILE in the job's environment"
        return errno.EPROTO, f"the server's certificate is refused: {root.verify_message}; {fix}"
    if isinstance(root, OSError) and root.strerror:
        is_errno = type(root).__module__ == "builtins"  # not so for TLS and name look-ups
        return (is_errno and root.errno) or errno.EIO, where + root.strerror
    return errno.EIO, f"{where}{root}"


def _root(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
