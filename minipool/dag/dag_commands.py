"""The lines that concern a whole DAG, and those that minipool passes over or refuses."""

import os
import re

from minipool.dag.model import Dag, DagError, StatusFile
from minipool.dag.syntax import USAGE, Statement, shown_path
from minipool.languages.macros import MacroTable
from minipool.languages.macros.reader import Reader
from minipool.languages.macros.sources import file_text
from minipool.languages.spelling import nearest
from minipool.languages.submit.values import is_true
from minipool.protocol import attributes
from minipool.wording import excerpt

STATUS_SECONDS = "60"
_UNWRITTEN = ("DOT", "JOBSTATE-LOG", "SAVE-POINT-FILE")
_REFUSED = {
    "SERVICE": "submit the service as a job of its own, and remove it in a FINAL node",
    "PROVISIONER": "make it a JOB that is the parent of the first nodes",
    "DATA": "move the data in a JOB",
    "WEAK": "give the parent a POST script that exits 0",
    "TOLERANCE": "let a POST script judge the node's jobs",
    **dict.fromkeys(("CONNECT", "PIN-IN", "PIN-OUT"), "join the splices with PARENT and CHILD"),
}
_THROTTLES = {
    "DAGMAN_MAX_JOBS_SUBMITTED": "max_jobs",
    "DAGMAN_MAX_JOBS_IDLE": "max_idle",
    "DAGMAN_MAX_PRE_SCRIPTS": "max_pre",
    "DAGMAN_MAX_POST_SCRIPTS": "max_post",
}
_ASSIGNMENT = re.compile(r"\s*([A-Za-z_][A-Za-z0-9_]*)\s*=\s*(.*)")


def apply_to_dag(line: Statement, dag: Dag, folder: str) -> None:
    if line.keyword == "CONFIG":
        path = shown_path(os.path.join(folder, line.word("the file")))
        line.end()
        _configure(dag, path, line)
    elif line.keyword == "SET-JOB-ATTR":
        name, value = _assignment(line.rest(), line)
        dag.attributes[name] = value
        if warning := attributes.warning_for(name):
            dag.warnings.append(f"{line.origin}: {name}: {warning}")
    elif line.keyword == "ENV":
        if line.expect("GET", "SET") == "SET":  # GET has nothing to add: every variable is passed
            entries = filter(str.strip, line.rest().split(";"))
            dag.environment.update(_assignment(entry, line) for entry in entries)
    elif line.keyword == "NODE-STATUS-FILE":
        status_file = _status_file(line, folder)
        dag.status_file = dag.status_file or status_file
    elif line.keyword in _UNWRITTEN:
        dag.warnings.append(f"{line.origin}: {line.written} is not supported; no file is written")
    else:
        raise DagError(_refusal(line), line.origin)


def _status_file(line: Statement, folder: str) -> StatusFile:
    path = os.path.join(folder, line.word("the file"))
    if os.path.realpath(path) == os.path.realpath(line.origin.file):
        raise line.mistake("the status would replace this DAG file")
    words = line.words()
    always = bool(words) and words[-1].upper().replace("_", "-") == "ALWAYS-UPDATE"
    seconds = " ".join(words[: len(words) - always]) or STATUS_SECONDS
    if not re.fullmatch("[0-9]{1,9}", seconds):
        raise line.mistake(f"{excerpt(seconds)} is not a whole number of seconds")
    return StatusFile(path, int(seconds), always)


def _refusal(line: Statement) -> str:
    if line.keyword == "REJECT":
        return "REJECT marks this DAG as one that must not run"
    if line.keyword in _REFUSED:
        return f"{line.written} is not supported; {_REFUSED[line.keyword]}"
    cause = f"{excerpt(line.written)} is not a DAG command"
    if "=" in line.written or line.text.startswith("="):
        return f"{cause}; if this is a submit file, use `minipool submit`"
    meant = nearest(line.keyword, USAGE, 0.6)
    return f"{cause}; did you mean {meant}?" if meant else cause


def _assignment(text: str, line: Statement) -> tuple[str, str]:
    if not (match := _ASSIGNMENT.fullmatch(text)):
        raise line.mistake(f"{excerpt(text)} is not an assignment")
    return match[1], match[2]


def _configure(dag: Dag, path: str, line: Statement) -> None:
    table = MacroTable(environ=os.environ)
    for statement in Reader(table).read_text(file_text(path, line.origin), path):
        raise statement.not_understood()
    for macro in table:
        name, text = macro.name.upper(), (table.value(macro.name) or "").strip()
        if name in _THROTTLES:
            if not re.fullmatch("[0-9]{1,10}", text):
                raise DagError(f"{name} must be a whole number, not {excerpt(text)}", macro.origin)
            setattr(dag.settings, _THROTTLES[name], int(text))
        elif name == "DAGMAN_ALWAYS_RUN_POST":
            if (truth := is_true(text)) is None:
                raise DagError(f"{name} must be true or false, not {excerpt(text)}", macro.origin)
            dag.settings.always_run_post = truth
        elif name.startswith("DAGMAN_"):
            dag.warnings.append(f"{macro.origin}: {name} is not supported, and has no effect")
