"""condor_submit_dag."""

import os
import re
from pathlib import Path

from minipool.client.pool import Pool
from minipool.compat.flags import Arguments
from minipool.compat.selection import warn_of
from minipool.dag.launch import CheckedDag
from minipool.dag.model import Options
from minipool.errors import MinipoolError
from minipool.protocol.job_ad.environment import is_sendable, parse_environment

_FLAGS = {
    "f|orce": "Run every node, whatever rescue files say",
    "maxj|obs N": "At most N nodes in the queue",
    "maxi|dle N": "Submit no node while N jobs are idle",
    "maxpr|e N": "At most N PRE scripts at once",
    "maxpo|st N": "At most N POST scripts at once",
    "autor|escue 0or1": "Whether to resume from the newest rescue file",
    "dores|cuefrom N": "Resume from rescue file N",
    "alwaysrun|post": "Run a POST script even after a failed PRE script",
    "dontalways|runpost": "Do not (the default)",
    "prio|rity N": "Add N to each node's priority",
    "batch-n|ame,batch_name,batch NAME": "The name of the DAG's jobs in the queue",
    "usedag|dir": "Start paths from the DAG file's folder",
    "allow-m|issing": "Trust earlier nodes to write missing submit files",
    "a|ppend LINE": "Add LINE to the description of the DAG's own job",
    "no_s|ubmit": "Only check the DAG, and write FILE.condor.sub for condor_submit",
    "v|erbose": "Give errors in full (always so)",
    "import_env": "Pass on the whole environment (always so)",
    "include_env NAMES": "Pass on these variables (always so)",
    "insert_env PAIRS": "Add variables, as A=1;B=2, for scripts and for jobs with getenv",
    "update|_submit": "Replace FILE.condor.sub (always so)",
    "no_r|ecurse": "Prepare a sub-DAG when its turn comes (always so)",
    "suppress_n|otification": "Send no mail (always so)",
    "not|ification NEVER": "The same",
}
# Names that the Python bindings give to some flags.
_OPTION_FLAGS = {"postrun": "alwaysrunpost", "getfromenv": "includeenv", "addtoenv": "insertenv"}
_RULE = "-" * 71


def submit_dag(words: list[str]) -> None:
    arguments = Arguments(words, "condor_submit_dag [flags] FILE", _FLAGS)
    if len(arguments.positional) != 1:
        raise MinipoolError("Give one DAG file. To run several as one, SPLICE them into another.")
    if (when := arguments.last("notification") or "never").lower() != "never":
        raise MinipoolError(f"-notification {when} is not supported: minipool sends no mail.")
    [file], append = arguments.positional, arguments.all("append")
    pool = None if "no_submit" in arguments else Pool.connect()
    launch = CheckedDag(pool, file, os.getcwd(), _options(arguments))
    warn_of(launch.warnings)
    if append:
        warn_of([w for w in launch.cluster(1, os.environ, append).warnings if "appended" in w])
    if launch.resumed_from:
        print(launch.resumption())
    print(f"\n{_RULE}")
    print(f"{'Log of DAGMan debugging messages':49}: {file}.dagman.out")
    print(f"{'Log of the life of condor_dagman itself':49}: {file}.dagman.log")
    if pool is None:
        text = launch.submit_text().removesuffix("queue\n") + "\n".join([*append, "queue\n"])
        Path(f"{file}.condor.sub").write_text(text, encoding="utf-8")
        print(f"{'File for submitting this DAG to HTCondor':49}: {file}.condor.sub")
    else:
        cluster = launch.submit(pool, append)
        print(f"\nSubmitting job(s).\n1 job(s) submitted to cluster {cluster}.")
    print(_RULE)


def flags_for(options: dict[str, str]) -> list[str]:
    """The flags that stand for the options of the bindings' `Submit.from_dag`."""
    entries = {_letters(re.split("[ ,]", entry)[0]): entry for entry in _FLAGS}
    words = []
    for name, text in options.items():
        if not (entry := entries.get(_OPTION_FLAGS.get(_letters(name), _letters(name)))):
            raise MinipoolError(f"The DAG option {name} is not supported by minipool.")
        flag = "-" + re.split("[ ,]", entry)[0].replace("|", "")
        number = {"true": "1", "false": "0"}.get(text.lower(), text)
        if " " in entry:
            words += [flag, number if entry.endswith("0or1") else text]
        elif number != "0":
            words.append(flag)
    return words


def _letters(name: str) -> str:
    return re.sub("[-_|]", "", name.lower())


def _options(arguments: Arguments) -> Options:
    post = arguments.one_of("alwaysrunpost", "dontalwaysrunpost")
    ignores_rescue = arguments.integer("autorescue") == 0
    return Options(
        max_jobs=arguments.integer("maxjobs"),
        max_idle=arguments.integer("maxidle"),
        max_pre=arguments.integer("maxpre"),
        max_post=arguments.integer("maxpost"),
        always_run_post=None if post is None else post == "alwaysrunpost",
        priority=arguments.integer("priority", -(2**31)) or 0,
        batch_name=arguments.last("batch-name"),
        use_dag_dir="usedagdir" in arguments,
        force="force" in arguments,
        rescue_from=arguments.integer("dorescuefrom") or (0 if ignores_rescue else None),
        allow_missing="allow-missing" in arguments,
        environment=_inserted(arguments),
    )


def _inserted(arguments: Arguments) -> dict[str, str]:
    variables: dict[str, str] = {}
    for text in arguments.all("insert_env"):
        if not is_sendable(text):
            raise MinipoolError(f"-insert_env {text!r} is not UTF-8 text.")
        variables |= parse_environment(text.strip())
    return variables
