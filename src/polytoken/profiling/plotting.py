"""A profile as a picture: each operation's shares, beside its place under the roofline."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from polytoken.files import written_whole

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from polytoken.profiling.report import Profile

_FORMATS = ("png", "svg", "pdf")
_SHARES = {"seconds": ("time", "#0072b2"), "flops": ("FLOPs", "#e69f00"), "bytes": ("bytes", "#999999")}
_UNFUSED_COLOUR = "#d55e00"
_FEW_FLOPS = 3  # a byte: element-wise operations lie below, and products above
_LINE_RATIO = 1.25  # between the heights of two names


def plot_format(path: Path) -> str:
    found = path.suffix.lower().removeprefix(".")
    if found not in _FORMATS:
        raise ValueError(f"{path}: a plot's name must end in .{', .'.join(_FORMATS)}")
    return found


def save_plot(profile: "Profile", path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6), dpi=130, layout="constrained")
    figure.suptitle(f"A training step of {profile.subject} ({profile.device})")
    left, right = figure.subplots(1, 2)
    _shares(left, profile)
    _roofline(right, profile)
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    with written_whole(path) as scratch:
        figure.savefig(scratch, format=plot_format(path))


def _shares(axes: "Axes", profile: "Profile") -> None:
    rows = np.arange(len(profile.operations))
    for offset, (quantity, (label, colour)) in zip((-0.27, 0, 0.27), _SHARES.items(), strict=True):
        shares = [100 * profile.share(operation, quantity) for operation in profile.operations]
        bars = axes.barh(rows + offset, shares, 0.27, label=label, color=colour)
        axes.bar_label(bars, [f"{share:.{1 if share >= 1 else 2}f}" for share in shares], padding=2, fontsize=6.5)
    axes.set_yticks(rows, [operation.name for operation in profile.operations])
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("share of the step, %")
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def _roofline(axes: "Axes", profile: "Profile") -> None:
    intensities = [profile.ridge, *(operation.intensity for operation in profile.operations)]
    span = np.array([min(intensities) / 2, profile.ridge, max(intensities) * 80])  # with room for names
    limits = f"{profile.bandwidth / 1e9:,.0f} GB/s, {profile.matrix_rate / 1e9:,.0f} GFLOP/s"
    roof = f"roofline: {limits} (cached data can lie above)"
    axes.loglog(span, np.minimum(span * profile.bandwidth, profile.matrix_rate) / 1e9, color="black", label=roof)
    points = [(one.name, one, _SHARES["seconds"][1]) for one in profile.operations]
    points.append(("add, norm, cast unfused", profile.unfused_norm, _UNFUSED_COLOUR))
    for element_wise in (True, False):
        side = [
            (one.flops / one.seconds / 1e9, one.intensity, name, colour)
            for name, one, colour in points
            if (one.intensity < _FEW_FLOPS) == element_wise
        ]
        _name_points(axes, side)
    axes.set_xlim(span[0], span[-1])
    axes.set(xlabel="arithmetic intensity, FLOPs a byte", ylabel="GFLOP/s reached")
    axes.grid(alpha=0.25)
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))


def _name_points(axes: "Axes", points: list[tuple[float, float, str, str]]) -> None:
    """Draw (y, x, name, colour) points, with their names in one column to the right, since points often coincide."""
    column, height = 2.5 * max((x for _, x, _, _ in points), default=1), np.inf
    for y, x, name, colour in sorted(points, reverse=True):
        height = min(y / 1.15, height / _LINE_RATIO)
        axes.scatter(x, y, 30, colour, edgecolors="white", linewidths=0.5, zorder=3)
        leader = {"arrowstyle": "-", "color": "#bbbbbb", "linewidth": 0.6, "relpos": (0, 0.5)}
        axes.annotate(name, (x, y), (column, height), color=colour, fontsize=8, va="center", arrowprops=leader)
        axes.update_datalim([(column, height)])
