"""Whether a row meets its mark."""

from __future__ import annotations

from enum import Enum

from .cases import (
    BARE,
    BARE_MARK,
    COMPAT,
    MARKS,
    OURS,
    PEERS,
    SPEED_UP_MARKS,
    TENSORPIPE,
)
from .results import Row


class Verdict(Enum):
    MET = "yes"
    MET_BY_BARE_CODE = "yes, by bare code"
    MISSED = "**no**"
    UNKNOWN = "unknown"


def ratio(row: Row, *roles: str) -> float | None:
    """Our time over that of the fastest of the roles."""
    ours, theirs = row.time(OURS), row.time(*roles)
    return ours / theirs if ours and theirs else None


def judge(row: Row) -> Verdict:
    """A route that did not run may be the fastest, so it never helps us to pass."""
    to_peers, to_bare = ratio(row, *PEERS), ratio(row, BARE)
    within_peers = to_peers is not None and to_peers <= MARKS[row.case]
    within_bare = to_bare is not None and to_bare <= BARE_MARK
    if within_peers and row.is_complete(*PEERS):
        return Verdict.MET
    if within_bare and row.is_complete(BARE):
        return Verdict.MET_BY_BARE_CODE
    if within_peers or within_bare or to_peers is None or to_bare is None:
        return Verdict.UNKNOWN
    return Verdict.MISSED


def speed_up(row: Row) -> float | None:
    """What a TensorPipe program gains by being built against this library."""
    before, after = row.time(TENSORPIPE), row.time(COMPAT)
    return before / after if before and after else None


def judge_speed_up(row: Row) -> Verdict:
    gain = speed_up(row)
    if gain is not None and gain < SPEED_UP_MARKS[row.case]:
        return Verdict.MISSED
    return Verdict.MET if gain and row.is_complete(TENSORPIPE) else Verdict.UNKNOWN
