"""Recognises a script written for Slurm's sbatch, and words the matching `minipool run` line."""

import math
import re
import shlex
from collections.abc import Sequence

HEAD_CHARACTERS = 65_536

_DIRECTIVE = re.compile(r"^[ \t]*#SBATCH[ \t]+([^\r\n]*)", re.MULTILINE)
_LAUNCH = re.compile(r"^[ \t]*(?:\S*/)?(?:srun|mpirun|mpiexec)[ \t]+([^\r\n#]*)", re.MULTILINE)
_LAUNCH_OPTIONS = re.compile(r"(?:(?:-(?:np|[nNc])|--ntasks)[ \t]+\S+[ \t]+|-\S+[ \t]+)*")
_REDIRECTION = re.compile(r"(?:[ \t]([12&]))?([<>])>?[ \t]*([^\s<>]+)")
_STREAMS = {"<": ["input"], "2>": ["error"], "&>": ["output", "error"]}
_TASK_ID = re.compile(r"\$SLURM_ARRAY_TASK_ID\b|\$\{SLURM_ARRAY_TASK_ID\}")
_LETTERS = {
    "n": "ntasks",
    "N": "nodes",
    "c": "cpus-per-task",
    "t": "time",
    "J": "job-name",
    "a": "array",
    "o": "output",
    "e": "error",
    "G": "gpus",
    "d": "dependency",
    "D": "chdir",
}
_FILE_NAME_FIELDS = {"%j": "$(Cluster).$(Process)", "%A": "$(Cluster)", "%a": "{}"}


def run_line_advice(text: str, path: str, arguments: Sequence[str] = ()) -> str | None:
    """How to run the script in the pool, if it has #SBATCH lines."""
    text = text[:HEAD_CHARACTERS].removeprefix("\ufeff")
    if not (lines := _DIRECTIVE.findall(text)):
        return None
    options = _options(lines)
    tasks = _count(options, "ntasks") or (
        (_count(options, "nodes") or 1) * (_count(options, "ntasks-per-node") or 1)
    )
    launch = _LAUNCH.search(re.sub(r"[ \t]*\\\r?\n[ \t]*", " ", text))
    wrapper = ["env", "SLURM_ARRAY_TASK_ID={}"] if "array" in options else []
    shell = text.partition("\n")[0][2:].split() if text.startswith("#!") else ["bash"]
    command = shlex.join([*wrapper, *shell, path, *arguments])
    streams: dict[str, str] = {}
    is_launched = launch and (tasks > 1 or "srun" in launch[0])
    if launch and is_launched:
        program, streams = _launched(launch[1])
        command = " ".join(filter(None, (shlex.join(wrapper), program)))
    for name in streams:
        options.pop(name, None)
    words = ["-n", str(tasks)] * (tasks > 1) + _flags(options, tasks)
    flags = " ".join([*map(shlex.quote, words), *(f"--set {n}={f}" for n, f in streams.items())])
    advice = [
        f"{path} has #SBATCH lines, which minipool does not read. The matching command is:",
        f"  minipool run --detach {flags}".rstrip() + f" -- {command}",
    ]
    if is_launched:
        advice.append("Run the script's other lines first: the job gets this shell's environment.")
    elif tasks > 1:
        advice.append(f"That starts {tasks} MPI ranks. To run it once, use --cpus in place of -n.")
    if options:
        advice.append(f"These have no flag here: {', '.join(options)}.")
    return "\n".join(advice)


def _launched(line: str) -> tuple[str, dict[str, str]]:
    """A launcher's program, and the files that it is redirected to, by submit command."""
    line = _TASK_ID.sub("{}", _LAUNCH_OPTIONS.sub("", line, count=1))
    line = re.split(r"[ \t][|&;]+(?:[ \t]|$)|;$", line.strip())[0]
    streams: dict[str, str] = {}
    for descriptor, operator, file in _REDIRECTION.findall(line):
        for name in _STREAMS.get(descriptor + operator, ["output"]):
            streams[name] = streams.get("output", "") if file == "&1" else file
    return _REDIRECTION.sub("", line).strip(), {
        name: file for name, file in streams.items() if file
    }


def _options(lines: list[str]) -> dict[str, str]:
    """The values by long name. A flag without one has an empty value."""
    options, name = {}, ""
    for line in lines:
        try:
            words = shlex.split(line, comments=True)
        except ValueError:
            words = line.split()
        for word in words:
            if word.startswith("--"):
                name, _, options[name] = word[2:].partition("=")
            elif word.startswith("-") and len(word) > 1:
                name = _LETTERS.get(word[1], word[:2])
                options[name] = word[2:]
            elif name:
                options[name] = word
    return options


def _count(options: dict[str, str], name: str) -> int:
    digits = re.match(r"[0-9]{1,9}", options.pop(name, ""))
    return int(digits[0]) if digits else 0


def _flags(options: dict[str, str], tasks: int) -> list[str]:
    """Takes those options that `run` has a flag for."""
    cpus = _count(options, "cpus-per-task")
    memory = _megabytes(options.pop("mem-per-cpu", "")) * (cpus or 1)
    gres = re.fullmatch(r"gpu(?::[a-zA-Z][\w.-]*)?(?::([0-9]{1,9}))?", options.get("gres", ""))
    gpus = int(gres[1] or 1) if gres and options.pop("gres") else _count(options, "gpus")
    array, _, at_once = options.pop("array", "").partition("%")
    kind, _, after = options.pop("dependency", "").partition(":")
    flags = {
        "--cpus": cpus,
        "--memory": memory or math.ceil(_megabytes(options.pop("mem", "")) / tasks),
        "--gpus": _count(options, "gpus-per-task") or math.ceil(gpus / tasks),
        "--time": _time(options.pop("time", "")),
        "--name": options.pop("job-name", ""),
        "--array": array,
        "--after": after.replace(":", " ") if kind == "afterok" else "",
    }
    commands = {
        "after_any": after.replace(":", " ") if kind == "afterany" else "",
        "max_materialize": at_once,
        "initialdir": options.pop("chdir", ""),
        **{
            name: _file_name(options.pop(name, ""), flags["--name"]) for name in ("output", "error")
        },
    }
    if kind not in ("", "afterok", "afterany"):
        options["dependency"] = kind
    if (size := flags["--memory"]) and isinstance(size, int):
        flags["--memory"] = f"{size}M" if size % 1024 else f"{size // 1024}G"
    words = [word for flag, value in flags.items() if value for word in (flag, str(value))]
    return words + [
        w for name, text in commands.items() if text for w in ("--set", f"{name}={text}")
    ]


def _megabytes(size: str) -> int:
    match = re.fullmatch(r"([0-9]{1,12})([KMGT]?)B?", size.upper())
    return math.ceil(int(match[1]) * 1024 ** ("KMGT".index(match[2] or "M") - 1)) if match else 0


def _time(text: str) -> str:
    """Slurm writes minutes, M:S, H:M:S, or D-H with minutes and seconds if any."""
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        return ""
    fields = match[2].split(":")
    units = "hms" if match[1] or len(fields) == 3 else "ms"
    parts = [(match[1] or "0", "d"), *zip(fields, units, strict=False)]
    return "".join(f"{int(number)}{unit}" for number, unit in parts if int(number))


def _file_name(pattern: str, job_name: object) -> str:
    fields = _FILE_NAME_FIELDS | {"%x": str(job_name)}
    return re.sub(r"%\w", lambda match: fields.get(match[0], match[0]), pattern)
