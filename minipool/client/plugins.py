"""Refuses a submit with a URL whose scheme no node can transfer."""

import time
from typing import Any

from minipool.client.session import Session
from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.protocol.ids import COLLECTOR
from minipool.protocol.job_ad import urls
from minipool.protocol.plain import requests

POLL_SECONDS = 0.1

_READ = ["HasFileTransferPluginMethods", "FileTransferPluginProblem", "Probing"]


def require_plugins(session: Session, cluster: Cluster) -> None:
    """It waits for nodes that are still asking their plug-ins."""
    name = "WantTransferPluginMethods"
    wanted: list[Any] = cluster.columns.get(name) or [cluster.ad.get(name)]
    missing = {scheme for text in set(wanted) if text for scheme in text.split(",")}
    missing.difference_update(urls.BUILT_IN)
    deadline = time.monotonic() + urls.PROBE_SECONDS
    while missing:
        slots = session.call(requests.QueryAds(my_types=["Machine"], attributes=_READ), COLLECTOR)
        for slot in slots:
            missing.difference_update(slot.get("HasFileTransferPluginMethods", "").split(","))
        if not missing or time.monotonic() > deadline:
            return  # if the job cannot run after all, `why` says so
        if not any(urls.PROBE in (slot.get("Probing") or ()) for slot in slots):
            problems = {slot.get("FileTransferPluginProblem", "") for slot in slots} - {""}
            raise MinipoolError(
                f"No node has a plug-in for {', '.join(sorted(missing))} URLs. Name yours in "
                "transfer_plugins, or have one added to a node's FILETRANSFER_PLUGINS."
                + "".join(f"\n  {problem}" for problem in sorted(problems))
            )
        time.sleep(POLL_SECONDS)
