"""Latency and bandwidth by size, as SVG."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from .cases import BARE, LINKS, OPEN_MPI, OURS, TENSORPIPE, UCX, format_size
from .results import Row

# Middle tones on no background, which can be read on white and on black.
_GREY = "#7d8590"
_LINES = {
    OURS: {"color": "#e5484d", "marker": "o", "linewidth": 2.4, "zorder": 3},
    UCX: {"color": "#2f81f7", "marker": "s"},
    OPEN_MPI: {"color": "#12a594", "marker": "^"},
    TENSORPIPE: {"color": "#bf8700", "marker": "D"},
    BARE: {"color": _GREY, "linestyle": "--"},
}
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), _GREY),
    **dict.fromkeys(("xtick.color", "ytick.color", "grid.color"), _GREY),
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 11,
    "grid.alpha": 0.25,
    "lines.markersize": 4.5,
    "svg.fonttype": "none",  # Text as text, which is far smaller.
    "svg.hashsalt": "yardstick",  # Or the identifiers are random.
}

# From a message's bytes and microseconds.
_QUANTITIES: dict[str, Callable[[int, float], float]] = {
    "Latency, one way (µs)": lambda size, time: time,
    "Bandwidth (GB/s)": lambda size, time: size / time / 1000,
}


def draw(rows: list[Row], path: Path) -> None:
    """Each row is an echo of one tensor."""
    rows = sorted(rows, key=lambda row: row.case.tensor_bytes)
    links = [link for link in LINKS if any(row.case.link == link for row in rows)]
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(10, 7))
        grid = figure.subplots(len(_QUANTITIES), len(links), squeeze=False)
        for panels, (label, quantity) in zip(grid, _QUANTITIES.items()):
            panels[0].set_ylabel(label)
            for panel, link in zip(panels, links):
                _draw_panel(panel, [r for r in rows if r.case.link == link], quantity)
        for top, bottom, link in zip(grid[0], grid[-1], links):
            top.set_title(LINKS[link])
            bottom.set_xlabel("Size of the echoed tensor")
        figure.legend(
            handles=grid[0][0].lines, loc="upper center", ncol=5, frameon=False
        )
        figure.tight_layout(rect=(0, 0, 1, 0.95))
        figure.savefig(
            path,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")),
        )


def _draw_panel(
    panel: Any, rows: list[Row], quantity: Callable[[int, float], float]
) -> None:
    for role, line in _LINES.items():
        times = {row.case.tensor_bytes: row.time(role) for row in rows}
        points = {size: quantity(size, time) for size, time in times.items() if time}
        panel.loglog(list(points), list(points.values()), label=role, **line)
    sizes = [row.case.tensor_bytes for row in rows]
    panel.set_xticks(sizes, map(format_size, sizes), fontsize=9)
    panel.yaxis.set_major_formatter("{x:,g}")
    panel.minorticks_off()
