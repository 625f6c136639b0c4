"""Words advice for a job that has no submit file, in terms of `minipool run`'s flags."""

import re

FLAGS = {
    "machine_count": "-n",
    "request_cpus": "--cpus",
    "request_memory": "--memory",
    "request_gpus": "--gpus",
    "allowed_execute_duration": "--time",
}
# NAME=VALUE without spaces is part of a `minipool edit` line, which suits any job.
_COMMAND = rf"\b({'|'.join(FLAGS)})\b(?!=)( =)?"
_LINE = r"Put `(\w+) = ([^`]+)` in the submit file"


def in_flags(text: str) -> str:
    text = re.sub(_LINE, r"Add `--set \1=\2`", text)
    return re.sub(_COMMAND, lambda match: FLAGS[match[1].lower()], text, flags=re.IGNORECASE)
