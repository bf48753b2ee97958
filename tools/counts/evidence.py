"""Compiles a layer or two of a shape, and gathers its plans, machine code and simulator reports."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tools.common.plan import Buffer, Launch, read_plan
from tools.common.programs import run
from tools.common.sass import Kernel, disassemble

from .clock import Clock

# Of the cut that is assembled and simulated. Plans keep the whole vocabulary.
VOCABULARY = 8192
# The length of each sequence after the decode step: no whole number of pages, and enough to split.
POSITIONS = 300
CHUNK = 2048
# Of that chunk, for the simulator. A tile that these fill, the whole chunk fills too.
SIMULATED_TOKENS = 256


@dataclass(frozen=True)
class Setting:
    format: str
    batch: int
    cache: str = "auto"
    gpus: int = 1

    def flags(self) -> tuple[object, ...]:
        quant = "none" if self.format == "bf16" else self.format
        sizes = "--batch", self.batch, "--gpus", self.gpus
        return "--quant", quant, "--kv-dtype", self.cache, *sizes

    def __str__(self) -> str:
        return f"{self.format}, batch {self.batch}"


FORMATS = ("bf16", "int4", "fp8")
PLANNED = [Setting(format, batch) for format in FORMATS for batch in (1, 8, 32, 128)]
SIMULATED = [*(Setting(format, 1) for format in FORMATS), Setting("bf16", 32), Setting("bf16", 64)]


def decode_of(plan: dict[str, list[Launch]], setting: Setting) -> list[Launch]:
    return plan[f"step{setting.batch}"]


def matrices(launch: Launch) -> list[Buffer]:
    """Those that it multiplies by, which leaves out the lookup of an embedding."""
    multiplies = launch.kernel.startswith(("gemv", "gemm", "swapped"))
    return [buffer for buffer in launch.buffers if buffer.kind == "matrix" and multiplies]


def matmuls(launches: list[Launch]) -> list[Launch]:
    """The last is the head."""
    return [launch for launch in launches if matrices(launch)]


@dataclass
class Step:
    launches: list[Launch]
    rows: dict[str, Any]
    """Of the simulator's report, by kernel."""
    addresses: dict[str, int]

    def count(self, launch: Launch, key: str) -> float:
        """Launches that share a kernel share its count."""
        row = self.rows[launch.kernel]
        return float(row[key] / row["launches"])

    def sectors_read(self, launch: Launch) -> float:
        """Of all buffers, and as often as they were asked for."""
        row = self.rows[launch.kernel]
        return float(sum(one["sectors_read"] for one in row["allocations"]) / row["launches"])

    def read(self, launch: Launch, buffers: list[Buffer], key: str) -> int:
        wanted = {self.addresses[buffer.name] for buffer in buffers}
        allocations = self.rows[launch.kernel]["allocations"]
        return sum(one[key] for one in allocations if one["address"] in wanted)


@dataclass
class Build:
    setting: Setting
    faults: list[str] = field(default_factory=list)
    """What ptxas said of slow code. With any, there is no executable to count."""
    plan: dict[str, list[Launch]] = field(default_factory=dict)
    kernels: dict[str, Kernel] = field(default_factory=dict)
    decode: Step | None = None
    prefill: Step | None = None


@dataclass
class Cut:
    programs: Path
    folder: Path
    config: dict[str, Any]
    sms: int
    layers: int = 1

    def model(self, setting: Setting, **changes: int) -> tuple[object, ...]:
        config = self.folder / f"{setting.format}-{setting.batch}-{len(changes)}.json"
        config.write_text(json.dumps(self.config | {"num_hidden_layers": self.layers} | changes))
        return config, "--random-weights", 0, "--sms", self.sms, *setting.flags()

    def plan(self, setting: Setting) -> dict[str, list[Launch]]:
        return dict(read_plan(self.programs / "diecast", *self.model(setting)))

    def clock(self, setting: Setting) -> Clock:
        return Clock.compile(self.programs, self.sms, *self.model(setting))

    def executable(self, setting: Setting) -> Path:
        return self.folder / f"{setting.format}-{setting.batch}"

    def assemble(self, setting: Setting) -> Build:
        diecast = self.programs / "diecast"
        model = self.model(setting, vocab_size=VOCABULARY)
        executable = self.executable(setting)
        compiled = run(diecast, "compile", *model, "-o", executable, status=None)
        if "ptxas would make slow code" in compiled.stderr:
            return Build(
                setting, re.findall(r"(?m)(?:^  |slow code of (?!these))(.+)", compiled.stderr)
            )
        assert compiled.returncode == 0, compiled.stderr
        return Build(setting, plan=read_plan(diecast, *model), kernels=disassemble(executable))

    def build(self, setting: Setting, positions: int = POSITIONS, prefills: bool = False) -> Build:
        """Assembles it, and simulates its steps."""
        build, executable = self.assemble(setting), self.executable(setting)
        if build.faults:
            return build
        build.decode = self.step(executable, decode_of(build.plan, setting), "decode", positions)
        if prefills:
            launches = build.plan[f"step{CHUNK}"]
            build.prefill = self.step(executable, launches, "prefill", SIMULATED_TOKENS)
        return build

    def step(self, executable: Path, launches: list[Launch], kind: str, length: int) -> Step:
        report = executable.with_suffix(".report")
        simulator = self.programs / "diecast-sim", "--fast", "--sms", self.sms, "--report", report
        places = run(*simulator, "--", self.programs / "diecast-step", executable, kind, length)
        counts = json.loads(report.read_text())
        assert counts["kernel_launches"] == len(launches), f"{kind} ran another entry"
        lines = (line.split(maxsplit=1) for line in places.stdout.splitlines())
        return Step(
            launches,
            {row["name"]: row for row in counts["kernels"]},
            {name: int(address) for address, name in lines},
        )


@dataclass
class Evidence:
    sms: int
    plans: dict[Setting, dict[str, list[Launch]]]
    builds: list[Build]
