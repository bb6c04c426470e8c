"""The contenders for a message, each of which is a C++ program."""

from __future__ import annotations

import os
import re
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .cases import (
    BARE,
    COMPAT,
    LINKS,
    OPEN_MPI,
    OURS,
    TENSORPIPE,
    UCX,
    UCX_TCP_SEGMENTS,
    Message,
)
from .measure import Contender, RunError, Sample

_LIMIT_SECONDS = 120
_FIGURE = re.compile(r"^\d+\.\d+$", re.MULTILINE)
_CPU_LINE = re.compile(r"^\w+: (\d+\.\d+) CPU seconds per GiB$", re.MULTILINE)


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...] = ()
    why_missing: str = ""

    def under(self, *launcher: str | Path) -> Program:
        return replace(self, command=(*map(str, launcher), *self.command))


@dataclass(frozen=True)
class Programs:
    ours: Program
    bare: Program
    tensorpipe: Program
    compat: Program
    mpi: Program
    mpi_prefix: Path
    launcher: Path  # Gives each run a network of its own.


def contenders_for(case: Message, programs: Programs) -> list[Contender]:
    def contender(role: str, link: str, route: str, program: Program) -> Contender:
        launched = program.under(programs.launcher)
        return Contender(role, link, route, partial(run, launched, route or link, case))

    return [
        *(contender(OURS, link, "", programs.ours) for link in LINKS),
        *(
            contender(role, link, route, program)
            for link in ("local", "tcp")
            for role, program, routes in _others(case, link == "local", programs)
            for route in routes
        ),
    ]


def _others(
    case: Message, is_local: bool, programs: Programs
) -> list[tuple[str, Program, list[str]]]:
    def under_mpirun(flags: str) -> Program:
        ranks = "--allow-run-as-root -n 2 --host localhost:2 --bind-to none"
        mpirun = programs.mpi_prefix / "bin/mpirun"
        return programs.mpi.under(mpirun, *ranks.split(), *flags.split())

    transports = "sm,self" if is_local else "tcp,self"
    segments = " ".join(f"-x {name}={size}" for name, size in UCX_TCP_SEGMENTS.items())
    ucx = under_mpirun(
        "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"
        f" -x UCX_TLS={transports} -x UCX_NET_DEVICES=lo {segments}"
    )
    open_mpi = under_mpirun(
        f"--mca pml ob1 --mca btl_tcp_if_include lo --mca btl {transports}"
    )
    mpi_routes = ["each", "packed"] if case.tensors > 1 else ["each"]
    tensorpipe_routes = ["shm", "cma"] if is_local else ["tcp", "mpt"]
    return [
        (TENSORPIPE, programs.tensorpipe, tensorpipe_routes),
        (COMPAT, programs.compat, tensorpipe_routes),
        (UCX, ucx, mpi_routes),
        (OPEN_MPI, open_mpi, mpi_routes),
        (BARE, programs.bare, ["ring", "cma"] if is_local else ["spin", "sleep"]),
    ]


def run(program: Program, route: str, case: Message, turn: int) -> Sample:
    if program.why_missing:
        raise RunError(program.why_missing)
    # Where in its page a tensor starts can change a copy's speed threefold.
    offset = (1024 + 832 * turn) % 4096
    workload = case.pattern, str(case.tensor_bytes), str(case.tensors)
    try:
        done = subprocess.run(
            [*program.command, route, *workload],
            env={**os.environ, "YARDSTICK_OFFSET": str(offset), "YARDSTICK_CPU": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_LIMIT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise RunError(f"it took over {_LIMIT_SECONDS} s") from None
    if done.returncode != 0:
        words = [word for word in done.stderr.split() if word.strip("-")]
        raise RunError(f"exit status {done.returncode}: {' '.join(words)}")
    figures = _FIGURE.findall(done.stdout)  # UCX prints its warnings there too.
    if len(figures) != 1 or float(figures[0]) == 0:
        raise RunError(f"it printed {done.stdout[:100]!r}, and not one figure")
    cpu_of_ends = [float(figure) for figure in _CPU_LINE.findall(done.stderr)]
    return Sample(
        float(figures[0]), sum(cpu_of_ends) if len(cpu_of_ends) == 2 else None
    )
