"""Asks `nvidia-smi` what GPUs there are and how busy they are. A call may take many seconds.

A program is asked, not NVIDIA's library, because a program that hangs in the driver can be left.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import msgspec

from minipool.daemons.startd.gpus.devices import NO_DRIVER, Device, Discovery, Sample
from minipool.errors import MinipoolError
from minipool.protocol.message import Ad
from minipool.system.files import locked
from minipool.system.home import Home
from minipool.wording import clipped

ANSWER_SECONDS = 30.0  # without its persistence daemon, the driver takes seconds for each card

_OTHER_FOLDERS = ("/usr/local/nvidia/bin", "/usr/lib/wsl/lib")  # a container's, and WSL's
_FIELDS = "index,uuid,name,memory.total,compute_cap,pci.bus_id,ecc.mode.current,mig.mode.current"
_UNKNOWN_FIELD = re.compile(r'Field "([\w.]+)" is not a valid field')
_BROKEN = re.compile(r"GPU is lost|GPU requires reset")
_CUDA_VERSION = re.compile(r"CUDA (?:UMD )?Version *: *(\d+)\.(\d+)")
_LISTED = re.compile(r"^GPU (\d+):|^ +MIG (\S+) +Device +(\d+): \(UUID: (MIG-[^)\s]+)\)", re.M)
_MIG_ROW = re.compile(r"^\| +(\d+) +\d+ +\d+ +(\d+) +\|[^|/]*/ *(\d+)MiB", re.M)

_running: set[subprocess.Popen[str]] = set()
_killed: list[subprocess.Popen[str]] = []  # the last that gave no answer


def program() -> str | None:
    return shutil.which("nvidia-smi", path=os.pathsep.join((*os.get_exec_path(), *_OTHER_FOLDERS)))


def discover(home: Home) -> Discovery:
    """The host's GPUs. One startd asks after each `up` or `reconfig`, so that all agree."""
    if program() is None:
        return NO_DRIVER
    kept = home.root / "run" / "gpus.json"
    with locked(kept.with_suffix("")):
        as_of = home.config_snapshot().stat().st_mtime_ns
        with contextlib.suppress(OSError, msgspec.DecodeError):
            then, found = msgspec.json.decode(kept.read_bytes(), type=tuple[int, Discovery])
            if then == as_of:
                return found
        try:
            found = _discover()
        except MinipoolError as error:
            found = Discovery([], str(error))
        with contextlib.suppress(OSError):
            kept.write_bytes(msgspec.json.encode((as_of, found)))
        return found


def sample() -> Sample:
    found = Sample({}, {}, Counter())
    with contextlib.suppress(MinipoolError):
        for row in _query("gpu", "uuid,utilization.gpu,memory.used")[0]:
            if (percent := _number(row["utilization.gpu"])) is not None:
                found.busy[row["uuid"]] = percent / 100
            if (used := _number(row["memory.used"])) is not None:
                found.memory_mb[row["uuid"]] = int(used)
        for row in _query("compute-apps", "pid,used_memory")[0]:
            if (used := _number(row["used_memory"])) and (job := _job_of(row["pid"])):
                found.job_memory_mb[job] += int(used)
    return found


def abandon() -> None:
    """Kills the calls that are still under way."""
    for child in list(_running):
        _kill(child)


def _discover() -> Discovery:
    rows, complaint = _query("gpu", _FIELDS)
    problems = [complaint] if complaint else []
    summary, listing = (_run().stdout, _run("-L").stdout) if rows else ("", "")
    devices: list[Device] = []
    for row in rows:
        if broken := _BROKEN.search(" ".join(row.values())):
            problems.append(f"nvidia-smi says of GPU {row['index']}: {broken[0]}")
        elif row["uuid"].startswith("GPU-"):
            card = Device(row["uuid"], int(row["index"]), row["uuid"], _properties(row, summary))
            whole = [] if row.get("mig.mode.current") == "Enabled" else [card]
            usable = _instances(card, listing, summary) or whole
            devices += usable
            if not usable:
                problems.append(f"GPU {card.index} is in MIG mode, and has no instances")
    return Discovery(devices, "; ".join(problems) or ("" if devices else "nvidia-smi lists no GPU"))


def _properties(row: dict[str, str], summary: str) -> Ad:
    """A card's properties. Those that the driver does not tell are left out."""
    known = {field: text for field, text in row.items() if text != "N/A" and text[:1] != "["}
    memory = _number(known.get("memory.total", ""))
    properties = {
        "Capability": _number(known.get("compute_cap", "")),
        "DeviceName": known.get("name"),
        "DevicePciBusId": known.get("pci.bus_id", "")[-12:] or None,  # CUDA's domain has 4 digits
        "DeviceUuid": row["uuid"].removeprefix("GPU-"),
        "ECCEnabled": known.get("ecc.mode.current") == "Enabled",
        "GlobalMemoryMb": memory and int(memory),
    }
    if version := _CUDA_VERSION.search(summary):
        properties["DriverVersion"] = float(f"{version[1]}.{version[2]}")
        properties["MaxSupportedVersion"] = int(version[1]) * 1000 + int(version[2]) * 10
    return {name: value for name, value in properties.items() if value is not None}


def _instances(card: Device, listing: str, summary: str) -> list[Device]:
    """A card's MIG instances. Their names have the memory rounded up; the summary's is exact."""
    sizes = {(int(gpu), number): int(mb) for gpu, number, mb in _MIG_ROW.findall(summary)}
    found, index = [], -1
    for gpu, profile, number, uuid in _LISTED.findall(listing):
        index = int(gpu or index)
        if uuid and index == card.index:
            named = re.search(r"(\d+)gb", profile)
            own = {
                "DeviceName": f"{card.properties.get('DeviceName', '')} MIG {profile}",
                "DeviceUuid": uuid,
                "GlobalMemoryMb": sizes.get((index, number), int(named[1]) * 1024 if named else 0),
            }
            found.append(Device(uuid, index, card.uuid, card.properties | own))
    return found


def _query(kind: str, fields: str) -> tuple[list[dict[str, str]], str]:
    """The rows, without any field that this driver is too old for, and its complaint if it fails.

    One card's failure does not keep it from listing the others.
    """
    names = fields.split(",")
    result = _run(f"--query-{kind}={fields}", "--format=csv,noheader,nounits")
    said = f"{result.stdout}\n{result.stderr}".splitlines()
    if (unknown := _UNKNOWN_FIELD.search(" ".join(said))) and unknown[1] in names[3:]:
        return _query(kind, ",".join(name for name in names if name != unknown[1]))
    rows, others = [], []
    for line in filter(str.strip, said):
        cells = [cell.strip() for cell in line.split(",")]
        if len(cells) == len(names) and (cells[0].isdecimal() or cells[0].startswith("GPU-")):
            rows.append(dict(zip(names, cells, strict=True)))
        else:
            others.append(line.strip())
    complaint = clipped(" ".join(others), 300).rstrip(".") or f"exit code {result.returncode}"
    return rows, f"nvidia-smi failed: {complaint}" if result.returncode else ""


def _run(*arguments: str) -> subprocess.CompletedProcess[str]:
    if any(child.poll() is None for child in _killed):
        raise MinipoolError("an earlier nvidia-smi is still stuck in the driver")
    try:
        child = subprocess.Popen(
            [program() or "nvidia-smi", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise MinipoolError(f"nvidia-smi cannot be run: {error.strerror}") from None
    _running.add(child)
    try:
        stdout, stderr = child.communicate(timeout=ANSWER_SECONDS)
    except subprocess.TimeoutExpired:
        _kill(child)  # and no waiting, since even that may not end it
        _killed[:] = [child]
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()
        raise MinipoolError(f"nvidia-smi gave no answer in {ANSWER_SECONDS:g} s") from None
    finally:
        _running.discard(child)
    return subprocess.CompletedProcess(child.args, child.returncode, stdout, stderr)


def _kill(child: subprocess.Popen[str]) -> None:
    if child.returncode is None:
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)


def _number(text: str) -> float | None:
    """None for `[N/A]`, `[Not Supported]` and the like."""
    return float(text) if re.fullmatch(r"\d{1,12}(\.\d+)?", text, re.ASCII) else None


def _job_of(pid: str) -> str | None:
    """The path of the ad of the job that a process belongs to."""
    try:
        variables = Path("/proc", pid, "environ").read_bytes()
    except OSError:
        return None
    found = re.search(rb"(?:^|\0)_CONDOR_JOB_AD=([^\0]*)", variables)
    return os.fsdecode(found[1]) if found else None
