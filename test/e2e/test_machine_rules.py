"""Each rule on machine code can fail: a kernel's PTX is broken, and ptxas assembles it again."""

import json
import re

import pytest

from e2e.machine_rules import find_faults
from sim.ptx import mutate
from tools.common.plan import Buffer, Launch, read_plan
from tools.common.programs import run
from tools.common.sass import Kernel, disassemble, parse_instructions
from tools.common.shapes import QWEN3, shape

WAIT = r"griddepcontrol\.wait;"
WAIT_FIRST = (r"griddepcontrol\.launch_dependents;", r"\g<0> griddepcontrol.wait;")
STREAMED = r"ld\.global\.L1::no_allocate\.L2::cache_hint"
EARLY_OUTPUT = "an earlier kernel's output is read before the wait"
LATE_MATRIX = "a matrix is loaded after the wait"
NO_HEAD_START = "nothing of a weight is fetched before the wait"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Tuned for one SM, so that its GEMMs take the large tiles, which trade registers."""
    path = tmp_path_factory.mktemp("shape") / "config.json"
    path.write_text(json.dumps(shape(2, 512, 768, 4, 2, 256, 128, **QWEN3)))
    return path, "--random-weights", 0, "--sms", 1


@pytest.fixture(scope="module")
def plan(diecast, model):
    return read_plan(diecast, *model)


@pytest.fixture(scope="module")
def ptx(diecast, model):
    return run(diecast, "compile", *model, "-o", "-", "--emit", "ptx").stdout


@pytest.fixture(scope="module")
def assemble(tmp_path_factory):
    source, cubin = (tmp_path_factory.mktemp("ptxas") / name for name in ("in.ptx", "out.cubin"))

    def make(text, *flags):
        source.write_text(text)
        run("ptxas", "-arch=sm_90a", source, "-o", cubin, *flags)
        return disassemble(cubin)

    return make


@pytest.fixture(scope="module")
def kernels(assemble, ptx):
    return assemble(ptx)


def test_the_original_is_clean(plan, kernels):
    assert find_faults(plan, kernels) == {}


@pytest.mark.parametrize(
    ("kernel", "pattern", "replacement", "rule"),
    [
        ("gemv_1024x512", *WAIT_FIRST, LATE_MATRIX),
        # ptxas itself sinks these below the wait.
        ("gemv_1536x512", STREAMED, "ld.global.nc.L2::cache_hint", LATE_MATRIX),
        ("gemm_1024x512", *WAIT_FIRST, NO_HEAD_START),
        ("gemv_1024x512", r"prefetch\.global.*", "", NO_HEAD_START),
        ("gemv_512x768", WAIT, "", EARLY_OUTPUT),
        ("gemv_512x768", WAIT, "", "a store before the wait"),
        ("commit", WAIT, "", EARLY_OUTPUT),
        # Only the producer's waits go: those that a copy follows.
        (
            "attention_4x2x128",
            rf"(?s)(elect\.sync(?:(?!wgmma|\.entry).)*?){WAIT}",
            r"\1",
            EARLY_OUTPUT,
        ),
        ("gemm_512x768", rf"(?s)(expect_tx(?:(?!wgmma|\.entry).)*?){WAIT}", r"\1", EARLY_OUTPUT),
        (
            "gemv_512x768",
            r"ld\.global\.v4",
            "ld.global.nc.v4",
            "a changing buffer is read through the non-coherent cache",
        ),
        (
            "gemv_1024x512",
            rf"({STREAMED})\.v4\.b32 \{{(\S+, \S+), (.*)\}}, \[(.*)\](.*);",
            r"\1.v2.b32 {\2}, [\4]\5; \1.v2.b32 {\3}, [\4+8]\5;",
            "a weight is loaded in pieces under 16 bytes",
        ),
        ("gemv_512x768", r"(@\S+ )?st\.global.*", "", "a parameter is never used"),
        (
            "gemm_1536x512",
            r"(setmaxnreg\.inc\S*\s+)232",
            r"\g<1>240",
            "setmaxnreg overdraws the block's registers",
        ),
    ],
)
def test_a_mutant_is_caught(plan, ptx, kernels, assemble, kernel, pattern, replacement, rule):
    # Of the GEMMs of a shape, the largest step's takes the large tiles.
    launches = plan["step128" if kernel.startswith("gemm") else "step1"]
    name = next(one.kernel for one in launches if one.kernel.startswith(kernel))
    mutant = assemble(mutate(ptx, pattern, replacement), "--entry", name)
    assert name in find_faults(plan, kernels | mutant).get(rule, "")


@pytest.mark.parametrize("kernel", ["gemv_1024x512_0", "gemm_1024x512_0"])
def test_each_parameter_is_traced_through_a_choice(plan, kernels, kernel):
    """A block picks the query, key or value matrix. Each must be reported if it were an input."""
    buffers = {one.kernel: one.buffers for launches in plan.values() for one in launches}[kernel]
    matrices = [index for index, buffer in enumerate(buffers) if buffer.kind == "matrix"]
    assert len(matrices) == 3
    for index in matrices:
        changed = [*buffers[:index], Buffer("scratch"), *buffers[index + 1 :]]
        faults = find_faults({"step1": [Launch(kernel, changed, decodes=True)]}, kernels)
        assert f"parameter {index}," in faults[EARLY_OUTPUT]


def traced(*lines):
    listing = "\n".join(f"/*{16 * n:04x}*/ {line} ;" for n, line in enumerate([*lines, "EXIT"]))
    kernel = Kernel(parse_instructions(listing), {0: 0, 8: 1}, threads=32, registers=32)
    return [(set(access.parameters), set(access.phases)) for access in kernel.accesses]


def test_tracing_follows_guards_and_loops():
    first, second = "LDC.64 R2, c[0x0][0x210]", "LDC.64 R2, c[0x0][0x218]"
    load, compare = "LDG.E R4, desc[UR4][R2.64]", "ISETP.GE.AND P0, PT, R4, RZ, PT"
    guarded = (f"@P0 {load}", f"@!P0 {load}", load, compare, f"@P0 {load}")
    found = [parameters for parameters, _ in traced(first, f"@P0 {second}", *guarded)]
    assert found == [{1}, {0}, {0, 1}, {0, 1}]
    assert traced(first, load, "ACQBULK", second, "@P0 BRA 0x10") == [({0, 1}, {"early", "late"})]
    assert traced(first, "@P0 BRA 0x30", "ACQBULK", load) == [({0}, {"excused", "late"})]
    assert traced(first, "@P0 BRA 0x30", load, "ACQBULK") == [({0}, {"early"})]
    with pytest.raises(AssertionError, match="no parameter leads"):
        traced(first, "LDS.64 R2, [R0]", load)
    with pytest.raises(AssertionError, match="cannot follow"):
        traced(first, "LD.E R4, desc[UR4][R2.64]")


def test_llvm_may_not_copy_an_aligned_instruction(diecast, model):
    """Unless a call is convergent, LLVM may give each arm of a divergent branch a copy of it."""
    module = run(diecast, "compile", *model, "-o", "-", "--emit", "llvm").stdout
    convergent = re.findall(r"^attributes (#\d+) = .*\bconvergent\b", module, re.MULTILINE)
    calls = re.findall(r'asm sideeffect "[^"]*\.aligned.*', module)
    assert calls
    assert all(call.split()[-1] in convergent for call in calls)


def test_the_softmax_runs_beside_the_tensor_cores(kernels):
    """ptxas would lift the second wait above it, if they shared a basic block."""
    name = next(name for name in kernels if name.startswith("attention") and name[-1] != "0")
    code = "\n".join(map(str, kernels[name].instructions))
    between = re.search(r"DEPBAR.LE gsb0, 0x1\n(.*?)DEPBAR.LE gsb0, 0x0", code, re.DOTALL)[1]
    assert between.count("MUFU.EX2") >= 64
