"""A DAG as the engine runs it: splices merged, folders absolute, and nodes known by index."""

from typing import Literal

from msgspec import Struct, field

from minipool.errors import MinipoolError
from minipool.languages.macros.origin import Origin, located

ScriptKind = Literal["PRE", "POST", "HOLD"]


class DagError(MinipoolError):
    """A mistake in a DAG, or a reason why it cannot start."""

    def __init__(self, cause: str, origin: Origin | None = None) -> None:
        super().__init__(located(cause, origin))


class Options(Struct, omit_defaults=True):
    """What the command line may choose. A throttle of 0 is no limit; None leaves it to the DAG."""

    max_jobs: int | None = None
    max_idle: int | None = None
    max_pre: int | None = None
    max_post: int | None = None
    always_run_post: bool | None = None
    priority: int = 0
    batch_name: str | None = None
    use_dag_dir: bool = False
    force: bool = False
    rescue_from: int | None = None  # None for the newest rescue file, 0 for none
    allow_missing: bool = False
    environment: dict[str, str] = {}  # more variables, as by ENV SET
    depth: int = 0  # how many DAGs this one is a SUBDAG of


class DagSettings(Struct, omit_defaults=True):
    """DAGMan's defaults, which a CONFIG file and then the options of these names replace."""

    max_jobs: int = 0
    max_idle: int = 1000
    max_pre: int = 20
    max_post: int = 20
    always_run_post: bool = False


class Script(Struct, omit_defaults=True):
    words: list[str]
    origin: Origin
    defer: tuple[int, int] | None = None  # on this exit code, run again after so many seconds
    debug: tuple[str, str] | None = None  # a file, and STDOUT, STDERR or ALL


class Inline(Struct):
    """A submit description within a DAG file. Its text starts on the line after `origin`."""

    text: str
    origin: Origin


class Node(Struct, omit_defaults=True):
    name: str
    origin: Origin
    folder: str
    file: str = ""  # a submit file or a DAG, as seen from `folder`
    inline: int | None = None  # or else an index into the DAG's inline descriptions
    is_subdag: bool = False
    noop: bool = False
    done: bool = False
    prepended: dict[str, str] = {}
    appended: dict[str, str] = {}
    scripts: dict[ScriptKind, Script] = {}
    retries: int = 0
    unless_exit: int | None = None
    pre_skip: int | None = None
    abort_on: int | None = None
    abort_return: int | None = None
    priority: int = 0
    category: str = ""


class Dependency(Struct, array_like=True):
    """One PARENT line. It is kept whole, so m parents of n children cost m + n and not m * n."""

    parents: list[int]
    children: list[int]
    origin: Origin


class StatusFile(Struct):
    """A NODE_STATUS_FILE line."""

    path: str
    seconds: int  # the least time between two updates
    always: bool  # whether to update it when nothing has changed


class Dag(Struct):
    nodes: list[Node] = []
    dependencies: list[Dependency] = []
    inlines: list[Inline] = []
    final: int | None = None
    category_limits: dict[str, int] = {}
    settings: DagSettings = field(default_factory=DagSettings)
    environment: dict[str, str] = {}
    attributes: dict[str, str] = {}  # for the DAG's own job
    warnings: list[str] = []
    status_file: StatusFile | None = None
