"""Short ways to turn a few submit lines into jobs."""

from minipool.languages.submit.description import from_text
from minipool.languages.submit.preview import preview

ENVIRON = {"HOME": "/home/u", "USER": "u", "PATH": "/usr/bin:/bin"}


def build(lines, *, cwd="/", dry_run=True, environ=ENVIRON, config=None, **options):
    """Line 1 names an executable; a `queue` is added if the lines have none."""
    has_queue = any(line.lower().startswith("queue") for line in lines.splitlines())
    ending = "" if has_queue or options.get("queue") else "\nqueue"
    description = from_text(f"executable = /bin/echo\n{lines}{ending}", name="job.sub", **options)
    return description.build(7, cwd=cwd, environ=environ, config=config, dry_run=dry_run)


def ad(lines, **options):
    return build(lines, **options).job(0)


def arguments(lines, **options):
    return [job["args"] for job in preview(build(lines, **options))]


def warnings(lines, **options):
    return "\n".join(build(lines, **options).warnings)
