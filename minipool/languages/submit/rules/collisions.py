"""Refuses names that would destroy a file, and warns of outputs that will compete for one.

A large cluster's jobs are not all looked up on disk. A mistake in a pattern shows in the first
ones, and any other job is picked out by its names.
"""

import contextlib
import os
from itertools import compress, islice, repeat

from minipool.languages.submit import collisions
from minipool.languages.submit.cluster import PlainAd
from minipool.languages.submit.collisions import READ, WRITTEN
from minipool.languages.submit.columns import Column, spread
from minipool.languages.submit.rules.draft import Draft
from minipool.protocol.codes import NULL_FILE
from minipool.protocol.job_ad import plan
from minipool.protocol.job_ad.urls import is_url

FIRST_JOBS = 20
MAX_LISTED_FILES = 10_000  # of a folder of outputs, in the search for links

_ATTRIBUTES = (*collisions.ATTRIBUTES, "TransferOutput", "TransferOutputRemaps")


def check_collisions(draft: Draft) -> None:
    values = {name: draft[name] for name in (*_ATTRIBUTES, "PreserveRelativePaths")}
    columns = {name: column for name, column in values.items() if type(column) is Column}

    def job(proc: int) -> PlainAd:
        return values | {name: column[proc] for name, column in columns.items()}

    first = range(min(draft.count, FIRST_JOBS) if columns else 1)
    submit_file = draft.file if os.path.isfile(draft.file) else ""
    procs = set(first)
    if columns and draft.count > FIRST_JOBS:
        procs |= _jobs_with_like_names(values, [job(proc) for proc in first], submit_file)
    for proc in sorted(procs):
        if found := collisions.find_collision(job(proc), submit_file):
            draft.commands.refuse(*found, proc if columns else None)
        elif collisions.streams_are_aliases(job(proc)) and not draft.commands.notes.dry_run:
            _join_streams(draft, proc if columns else None)
    _warn_of_shared_destinations(draft, job(0))


def _jobs_with_like_names(values: PlainAd, first: list[PlainAd], submit_file: str) -> set[int]:
    """The jobs in which a file that is written is named like another of their files."""
    names = {name: values[name] for name in (*WRITTEN, *READ) if values[name] is not None}
    columns = {name: column for name, column in names.items() if type(column) is Column}
    fixed = ",".join([submit_file, *(str(names[name]) for name in names.keys() - columns)])
    paths = [os.path.join(first[0]["Iwd"], path.strip()) for path in fixed.split(",") if path]
    taken = {os.path.basename(each) for path in paths for each in (path, os.path.realpath(path))}
    taken |= _links_among_outputs(first, paths)
    found: set[int] = set()
    for attribute, column in columns.items():
        texts = column if all(column) else [text or "" for text in column]
        if attribute in WRITTEN:
            whole = "\0".join(texts) + "\0"
            endings = tuple(name for name in taken if name and f"{name}\0" in whole)
            hits = map(str.endswith, texts, repeat(endings)) if endings else ()
            found.update(compress(range(len(texts)), hits))
        else:
            for written in names.keys() & WRITTEN:
                found.update(_also_named_in(texts, names[written]))
    return found


def _also_named_in(read: list[str], written: Column | str) -> list[int]:
    pairs = enumerate(zip(read, spread(written), strict=False))
    return [proc for proc, (text, path) in pairs if path and path.rpartition("/")[2] in text]


def _links_among_outputs(jobs: list[PlainAd], others: list[str]) -> set[str]:
    """The names, in the folders that these jobs write in, that may be other names for a file."""
    inodes = {os.stat(path).st_ino for path in others if os.path.isfile(path)}
    paths = (os.path.join(job["Iwd"], job[name]) for job in jobs for name in WRITTEN if job[name])
    found: set[str] = set()
    for folder in {os.path.dirname(path) for path in paths if path != NULL_FILE}:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            listed = islice(entries, MAX_LISTED_FILES)
            found.update(e.name for e in listed if e.is_symlink() or e.inode() in inodes)
    return found


def _join_streams(draft: Draft, proc: int | None) -> None:
    """Give Err the name of Out, so that they share their file wherever the job runs."""
    out, err = draft["Out"], draft["Err"]
    if proc is None:
        draft.replace("Err", out)
        return
    column = err if type(err) is Column else Column([err] * draft.count)
    column[proc] = out[proc] if type(out) is Column else out
    draft.replace("Err", column)


def _warn_of_shared_destinations(draft: Draft, job: PlainAd) -> None:
    """Warn of two outputs with one destination. They may be folders, which merge, so allow it."""
    remaps = plan.remaps(job)
    sources: dict[str, str] = {}
    for entry in plan.listed(job, "TransferOutput") or remaps:
        name = plan.arrival_name(job, entry)
        remap = remaps.get(name) or remaps.get(os.path.normpath(entry))
        path = os.path.normpath(plan.in_iwd(job, plan.remapped(name, remap) if remap else name))
        is_here = path != NULL_FILE and not is_url(remap or "")
        if name and is_here and (other := sources.setdefault(path, entry)) != entry:
            cause = f"{other} and {entry} both come home as {path}, and two files that differ"
            fix = "set preserve_relative_paths = true, or rename one"
            command = "transfer_output_remaps" if remap else "transfer_output_files"
            draft.commands.warn(command, f"{cause} will fail the job; {fix}")
            return
