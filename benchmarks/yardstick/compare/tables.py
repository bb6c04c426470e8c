"""The results as Markdown."""

from __future__ import annotations

from collections import defaultdict

from .cases import (
    BARE_MARK,
    COMPAT,
    LINKS,
    MARKS,
    MIB,
    PEERS,
    ROLES,
    SPEED_UP_MARKS,
    TENSORPIPE,
)
from .results import Results, Row
from .verdict import judge, judge_speed_up, ratio, speed_up


def format_report(results: Results) -> str:
    rows = [row for row in results.rows if row.case in MARKS]
    sections = [
        *(_times(link, rows) for link in LINKS),
        _speed_ups(rows),
        _cpu_times(rows),
        _failures(results.rows),
        _setup(results.setup),
    ]
    return "\n\n".join(filter(None, sections))


def _times(link: str, all_rows: list[Row]) -> str:
    rows = [row for row in all_rows if row.case.link == link]
    if not rows:
        return ""
    cells = [
        [
            row.case.label,
            *(_cell(row, role, row.time(role)) for role in ROLES),
            _figure(ratio(row, *PEERS)),
            _figure(MARKS[row.case]),
            judge(row).value,
        ]
        for row in rows
    ]
    lost = [row.case.label for row in rows if (ratio(row, *PEERS) or 0) > 1]
    return _section(
        LINKS[link],
        "Microseconds for one message, one way. A row also meets its mark within"
        f" {BARE_MARK} x the bare code's time.",
        _table(["Case", *ROLES, "Ours / best peer", "Mark", "Met"], cells),
        f"A peer is faster at: {'; '.join(lost)}." if lost else "",
    )


def _speed_ups(rows: list[Row]) -> str:
    roles = TENSORPIPE, COMPAT
    cells = [
        [
            f"{LINKS[row.case.link]}, {row.case.label}",
            *(_cell(row, role, row.time(role)) for role in roles),
            _figure(speed_up(row)),
            _figure(SPEED_UP_MARKS[row.case]),
            judge_speed_up(row).value,
        ]
        for row in rows
        if any(series.role == COMPAT for series in row.series)
    ]
    if not cells:
        return ""
    return _section(
        "TensorPipe's API",
        "Microseconds for one message, one way, of one program built against each.",
        _table(["Case", *roles, "Speed-up", "Mark", "Met"], cells),
    )


def _cpu_times(rows: list[Row]) -> str:
    cells = [
        [
            f"{LINKS[row.case.link]}, {row.case.label}",
            *(_cell(row, role, row.cpu(role)) for role in ROLES),
        ]
        for row in rows
        if row.case.tensor_bytes * row.case.tensors >= MIB
    ]
    if not cells:
        return ""
    return _section(
        "CPU time",
        "CPU seconds per GiB moved: all threads of both processes over the timed"
        " rounds, on the same routes.",
        _table(["Case", *ROLES], cells),
    )


def _failures(rows: list[Row]) -> str:
    cases_by_failure = defaultdict(list)
    for row in rows:
        for series in row.series:
            if series.error:
                failure = series.role, series.route, series.error
                cases_by_failure[failure].append(row.case.name)
    if not cases_by_failure:
        return ""
    return _section(
        "Failures",
        "A figure with † lacks one of its routes.",
        "\n".join(
            f"- {role}, route `{route}` ({', '.join(cases)}): {error}"
            for (role, route, error), cases in cases_by_failure.items()
        ),
    )


def _setup(setup: dict[str, str]) -> str:
    lines = (f"- {name}: {value}" for name, value in setup.items())
    return _section("Setup", "\n".join(lines))


def _cell(row: Row, role: str, value: float | None) -> str:
    if row.fastest(role) is None:
        return "failed"
    return _figure(value) + ("" if row.is_complete(role) else " †")


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    decimals = 3 if value < 0.1 else 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:,.{decimals}f}"


def _table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    lines.insert(1, "|---|" + "--:|" * (len(heading) - 1))
    return "\n".join(lines)


def _section(title: str, *paragraphs: str) -> str:
    return "\n\n".join(filter(None, (f"## {title}", *paragraphs)))
