"""The accounts file. It is replaced whole, so a crash leaves either the old one or the new."""

from pathlib import Path

import msgspec

from minipool.daemons.negotiator.accounts import SavedAccount
from minipool.errors import MinipoolError
from minipool.system.home import read_document, write_document


def load_accounts(path: Path) -> dict[str, SavedAccount]:
    try:
        return msgspec.convert(read_document(path).get("accounts"), dict[str, SavedAccount])
    except FileNotFoundError:
        return {}
    except msgspec.ValidationError as error:
        raise MinipoolError(f"{path} is damaged ({error}). Restore or delete it.") from None


def save_accounts(path: Path, accounts: dict[str, SavedAccount]) -> None:
    path.parent.mkdir(exist_ok=True)
    write_document(path, {"accounts": msgspec.to_builtins(accounts)})
