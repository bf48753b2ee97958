"""What this machine is, and what it can do at best."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from .support import run


@dataclass
class Machine:
    processor: str
    cpus: list[int]
    load_average: float
    # The best of each kind that diecast-peaks tried, and the name of the loop that gave it.
    peaks: dict[str, float]
    loops: dict[str, str]


def processor() -> tuple[str, str]:
    """Its name and its features."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    name = f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return name, fields["flags"]


def cpus_by_core(topology: Path = Path("/sys/devices/system/cpu")) -> tuple[list[int], int]:
    """The CPUs we may use, one of each core before any sibling, and the number of cores."""
    seen: Counter[str] = Counter()
    ranked = []
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = topology / f"cpu{cpu}/topology/thread_siblings_list"
        core = siblings.read_text() if siblings.is_file() else str(cpu)
        ranked.append((seen[core], cpu))
        seen[core] += 1
    return [cpu for _, cpu in sorted(ranked)], len(seen)


def measure(program: Path) -> Machine:
    """Runs diecast-peaks, which puts a thread on each CPU that this process may use."""
    machine = Machine(processor()[0], sorted(os.sched_getaffinity(0)), os.getloadavg()[0], {}, {})
    for line in run(program).splitlines():
        trial = json.loads(line)
        # Whatever multiplies by 8 bits multiplies by 4.
        for kind in ("int8", "int4") if trial["kind"] == "int8" else (trial["kind"],):
            if trial["per_s"] > machine.peaks.get(kind, 0):
                machine.peaks[kind] = trial["per_s"]
                machine.loops[kind] = trial["loop"]
    return machine


def read_bandwidth(program: Path, machine: Machine) -> float:
    """With the fastest loop, as it is just now. On a shared host it changes within seconds."""
    return float(json.loads(run(program, "--read", machine.loops["read"]))["per_s"])
