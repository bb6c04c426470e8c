"""The command of each route of each role."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from .cases import BARE, COMPAT, OPEN_MPI, OURS, TENSORPIPE, UCX, Case


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...] = ()
    why_missing: str = ""


@dataclass(frozen=True)
class Programs:
    ours: Program
    bare: Program
    tensorpipe: Program
    compat: Program
    mpi: Program
    mpi_prefix: Path


@dataclass(frozen=True)
class Contender:
    role: str
    route: str
    program: Program


def contenders_for(case: Case, programs: Programs) -> list[Contender]:
    is_local = case.link == "local"
    transports = "sm,self" if is_local else "tcp,self"
    ucx = _under_mpirun(
        programs,
        "--mca pml ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any"
        f" -x UCX_TLS={transports} -x UCX_NET_DEVICES=lo",
    )
    open_mpi = _under_mpirun(
        programs, f"--mca pml ob1 --mca btl_tcp_if_include lo --mca btl {transports}"
    )
    mpi_routes = ["each", "packed"] if case.tensors > 1 else ["each"]
    tensorpipe_routes = ["shm", "cma"] if is_local else ["tcp"]
    table = [
        (TENSORPIPE, programs.tensorpipe, tensorpipe_routes),
        (COMPAT, programs.compat, tensorpipe_routes),
        (UCX, ucx, mpi_routes),
        (OPEN_MPI, open_mpi, mpi_routes),
        (BARE, programs.bare, ["ring", "cma"] if is_local else ["spin", "sleep"]),
        (OURS, programs.ours, [case.link]),
    ]
    return [
        Contender(role, route, program)
        for role, program, routes in table
        for route in routes
    ]


def _under_mpirun(programs: Programs, transport_flags: str) -> Program:
    # Only the ranks are held to loopback. mpirun itself will not start if it is
    # told to use that while the host has another interface.
    flags = (
        f"--allow-run-as-root -n 2 --host localhost:2 --bind-to none {transport_flags}"
    )
    mpirun = str(programs.mpi_prefix / "bin/mpirun")
    return Program(
        (mpirun, *flags.split(), *programs.mpi.command), programs.mpi.why_missing
    )
