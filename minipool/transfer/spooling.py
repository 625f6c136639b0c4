"""Rewrites the jobs of a remote submit so that their files are in an area on the head.

An input keeps its whole path, under the area's in/. Outputs go to SUBMIT_Iwd, but for those in
`area_names`.
"""

import json
import os
import posixpath
import re

from minipool.errors import MinipoolError
from minipool.languages.submit.cluster import Cluster
from minipool.protocol.codes import NODE_PLACEHOLDER, NULL_FILE
from minipool.protocol.job_ad import plan, urls
from minipool.protocol.job_ad.plan import Item
from minipool.protocol.message import Ad
from minipool.transfer.area_names import numbered_name

MATCH_TIME = "$$("
_SHARED_FILES = " && (TARGET.FileSystemDomain == MY.FileSystemDomain)"


class SpooledCluster:
    """Makes the `cluster` to submit. First upload its `inputs`, and make its `folders`."""

    def __init__(self, original: Cluster, area_path: str, area_name: str) -> None:
        self._area = area_path
        self.inputs: dict[Item, None] = {}
        first = original.job(0)
        gang = plan.is_gang(first)
        self.folders = range(1 if gang else original.count)
        self._destinations: dict[str, int] = {}
        changes = []
        for proc in range(original.count):
            job, folder = original.job(proc), 0 if gang else proc
            if gang and (job["Iwd"] != first["Iwd"] or NODE_PLACEHOLDER in job["Iwd"]):
                raise MinipoolError("From another host, a gang's nodes must share one initialdir.")
            if not gang:
                self._destinations = {}
            changes.append((self._rewrite(job, folder), self._destinations))
        jobs = [
            {**new, "SUBMIT_Area": area_name, "SUBMIT_Destinations": json.dumps(list(places))}
            for new, places in changes
        ]
        self.cluster = _with_changes(original, jobs)

    def _rewrite(self, job: Ad, folder: int) -> Ad:
        iwd, names = f"{self._area}/{folder}", plan.layout(job)
        new: Ad = {"Iwd": iwd, "ShouldTransferFiles": "YES"}
        new["FileSystemDomain"] = f"{os.uname().nodename}.submit"  # no node sees its paths
        _require_known(job["Iwd"])
        if plan.moves(job, "Executable") and not urls.is_url(job["Cmd"]):
            new["Cmd"] = f"{self._area}/{self._input(job, job['Cmd'], executable=True)}"
        if not (posixpath.isabs(names.stdin) or urls.is_url(job["In"])):
            new["In"] = f"{self._area}/{self._input(job, job['In'])}"
        if entries := plan.listed(job, "TransferInput"):
            new["TransferInput"] = ",".join(self._listed_input(job, entry) for entry in entries)
        for attribute, name in (("Out", names.stdout), ("Err", names.stderr)):
            if name in plan.streams(job):
                new[attribute] = self._output(job, job[attribute])
        if job.get("UserLog", NULL_FILE) != NULL_FILE:
            new["UserLog"] = f"{iwd}/{self._output(job, job['UserLog'])}"
        if remaps := plan.remaps(job):
            new["TransferOutputRemaps"] = ";".join(self._remap(job, *r) for r in remaps.items())
        if isinstance(wanted := job.get("Requirements"), dict) and _SHARED_FILES in wanted["expr"]:
            new["Requirements"] = {"expr": wanted["expr"].replace(_SHARED_FILES, "")}
        return new | {f"SUBMIT_{name}": job.get(name) for name in new}

    def _input(self, job: Ad, path: str, executable: bool = False) -> str:
        item = Item(plan.in_iwd(job, path), "", executable)
        self.inputs[item] = None
        return area_name_of(item.path)

    def _listed_input(self, job: Ad, entry: str) -> str:
        """An entry that arrives under the same name as the original would have."""
        if urls.is_url(entry):
            return entry
        stored, name = self._input(job, entry), plan.arrival_name(job, entry)
        if not name:
            return f"../{stored}/"
        return f"../{stored.removesuffix(name)}{'./' if plan.preserves_paths(job) else ''}{name}"

    def _output(self, job: Ad, path: str) -> str:
        path = plan.in_iwd(job, path)
        _require_known(path)
        number = self._destinations.setdefault(path, len(self._destinations))
        return numbered_name(number, path)

    def _remap(self, job: Ad, name: str, path: str) -> str:
        if plan.is_uploaded(job, path):
            path = path.replace(";", r"\;")
        elif path != NULL_FILE:
            path = self._output(job, plan.remapped(name, path))
        return re.sub(r"[=;]", r"\\\g<0>", name) + "=" + path


def area_name_of(path: str) -> str:
    """Where an input is kept. A folder's commas would split the list that names it."""
    folder, name = posixpath.split(posixpath.normpath(path))
    if path.endswith(("/", "/.")):
        name = name.replace(",", "%2C")
    return posixpath.normpath(f"in/{folder.replace(',', '%2C')}/{name}")


def _require_known(path: str) -> None:
    if MATCH_TIME in path:
        raise MinipoolError(f"From another host, output cannot go to a path with $$(): {path}")


def _with_changes(original: Cluster, jobs: list[Ad]) -> Cluster:
    ad, columns = dict(original.ad), dict(original.columns)
    for name in dict.fromkeys(name for job in jobs for name in job):
        before = columns.pop(name, None) or [ad.pop(name, None)] * original.count
        values = [job.get(name, old) for job, old in zip(jobs, before, strict=True)]
        if values.count(values[0]) < len(values):
            columns[name] = values
        elif values[0] is not None:
            ad[name] = values[0]
    return Cluster(original.count, ad, columns, original.warnings)
