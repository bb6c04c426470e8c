"""Runs the contenders of a case in turns, so that noise meets them alike."""

from __future__ import annotations

import os
import re
import subprocess

from .cases import Case
from .contenders import Contender
from .results import Row, Series

_LIMIT_SECONDS = 120
_TIMED_OUT = 124  # The exit status of timeout(1).
_FIGURE = re.compile(r"^\d+\.\d+$", re.MULTILINE)
_CPU_LINE = re.compile(r"^\w+: (\d+\.\d+) CPU seconds per GiB$", re.MULTILINE)


class _RunError(Exception):
    pass


def measure(case: Case, contenders: list[Contender], repeats: int) -> Row:
    row = Row(
        case, [Series(c.role, c.route, error=c.program.why_missing) for c in contenders]
    )
    for repeat in range(repeats):
        # Where in its page a tensor starts can change a copy's speed threefold.
        page_offset = (1024 + 832 * repeat) % 4096
        for contender, series in zip(contenders, row.series):
            if series.error:
                continue
            try:
                _add_sample(series, _run(contender, case, page_offset))
            except _RunError as error:
                series.error = str(error)
                series.microseconds.clear()
                series.cpu_seconds_per_gib.clear()
    return row


def _run(
    contender: Contender, case: Case, page_offset: int
) -> subprocess.CompletedProcess[str]:
    # Unlike subprocess's own timeout, this lets mpirun end its ranks.
    limit = "timeout", "--foreground", "--kill-after=5", str(_LIMIT_SECONDS)
    workload = case.pattern, str(case.tensor_bytes), str(case.tensors)
    done = subprocess.run(
        [*limit, *contender.program.command, contender.route, *workload],
        env={**os.environ, "YARDSTICK_OFFSET": str(page_offset), "YARDSTICK_CPU": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        check=False,
    )
    if done.returncode == _TIMED_OUT:
        raise _RunError(f"it took over {_LIMIT_SECONDS} s")
    if done.returncode != 0:
        words = [word for word in done.stderr.split() if word.strip("-")]
        raise _RunError(f"exit status {done.returncode}: {' '.join(words)[:400]}")
    return done


def _add_sample(series: Series, done: subprocess.CompletedProcess[str]) -> None:
    figures = _FIGURE.findall(done.stdout)  # UCX prints its warnings there too.
    if len(figures) != 1 or float(figures[0]) == 0:
        raise _RunError(f"it printed {done.stdout[:100]!r}, and not one figure")
    series.microseconds.append(float(figures[0]))
    cpu_of_ends = [float(figure) for figure in _CPU_LINE.findall(done.stderr)]
    if len(cpu_of_ends) == 2:
        series.cpu_seconds_per_gib.append(sum(cpu_of_ends))
