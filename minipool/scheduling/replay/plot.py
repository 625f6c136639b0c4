"""Draws replayed schedules: CPUs in use over time, and each job's wait. Needs matplotlib."""

from collections.abc import Mapping
from pathlib import Path

from minipool.errors import MinipoolError
from minipool.scheduling.replay.workload import Workload

try:
    import numpy as np
    from matplotlib.axes import Axes
    from matplotlib.backend_bases import FigureCanvasBase
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure
except ImportError:
    raise MinipoolError("--plot needs matplotlib: pip install matplotlib") from None

TIME_STEPS = 600
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def check_target(path: Path) -> None:
    """Refuse, before a long replay, a file that could not be written after it."""
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise MinipoolError(f"cannot plot to {path}: end its name in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise MinipoolError(f"cannot plot to {path}: there is no folder {path.parent}")


def plot(workload: Workload, schedules: Mapping[str, list[float]], path: Path) -> None:
    """One column for each policy's start times, on shared scales."""
    figure = Figure(figsize=(4 + 5 * len(schedules), 6.5), layout="constrained")
    axes = figure.subplots(2, len(schedules), sharex=True, sharey="row", squeeze=False)
    submitted, run_times, widths = np.array([job[:3] for job in workload.jobs]).T
    origin = submitted[0]
    span = max(max(starts + run_times) for starts in schedules.values()) - origin or 1.0
    unit, seconds = next((u for u in _UNITS if span > 3 * u[1]), ("seconds", 1))
    colours = LogNorm(1, max(workload.cpus, 2))
    for (usage, waits), (name, starts) in zip(axes.T, schedules.items(), strict=True):
        begins = (np.array(starts) - origin) / seconds
        _draw_usage(usage, begins, begins + run_times / seconds, widths, span / seconds)
        usage.set(title=name, ylim=(0, workload.cpus))
        dots = waits.scatter(
            (submitted - origin) / seconds,
            starts - submitted,
            c=widths,
            norm=colours,
            s=3 if len(starts) > 1000 else 15,
            linewidths=0,
            rasterized=True,
        )
        waits.set(xlabel=f"{unit} since the first submission", yscale="symlog")
    axes[0, 0].set_ylabel("CPUs in use")
    axes[1, 0].set_ylabel("wait (seconds)")
    axes[1, 0].set_ylim(bottom=-0.3)
    figure.colorbar(dots, ax=axes[1], label="CPUs of the job")
    try:
        figure.savefig(path, dpi=120)
    except (OSError, RuntimeError) as error:
        raise MinipoolError(f"cannot plot to {path}: {error}") from None


def _draw_usage(
    axes: Axes, begins: np.ndarray, ends: np.ndarray, widths: np.ndarray, span: float
) -> None:
    """The mean in each of a fixed number of steps, so that a long trace stays legible."""
    times = np.concatenate([begins, ends])
    order = times.argsort()
    in_use = np.concatenate([widths, -widths])[order].cumsum()
    work_done = np.concatenate([[0], (in_use[:-1] * np.diff(times[order])).cumsum()])
    edges = np.linspace(0, span, TIME_STEPS + 1)
    means = np.diff(np.interp(edges, times[order], work_done)) / np.diff(edges)
    axes.stairs(means, edges, fill=True)
