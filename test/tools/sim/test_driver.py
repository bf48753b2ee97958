"""The stand-in driver's host side, the report and the command line."""

import json
import os
import re
import signal
import subprocess

import numpy as np
import pytest

from sim import host_programs as host
from sim.ptx import HEADER, kernel, mutate
from tools.common.cuda import Launch


def test_default_device(simulate):
    assert simulate(host.describe_device).clean == {
        "name": "diecast-sim H100",
        "version": 12040,
        "count": 1,
        "attributes": [9, 0, 132],
        "memory": (80_548 << 20, 80_548 << 20),
        "load": "CUDA_SUCCESS",
    }


def test_memory_is_taken_in_blocks_that_small_allocations_share(simulate):
    sizes = [1, 2**20, 2**20 + 1, 2**21 + 1, 2**20, 2**20 + 1, 2**20 - 512, 2**20, 1]
    outcome = simulate(host.mebibytes_free_after_each, sizes, DIECAST_SIM_MEMORY=str(11 << 20))
    full = "CUDA_ERROR_OUT_OF_MEMORY"
    assert outcome.clean == [9, 9, 7, 3, 1, full, 1, 1, full]


def test_environment_describes_another_device(simulate):
    outcome = simulate(
        host.describe_device,
        flags=["--sms=114"],
        DIECAST_SIM_DRIVER_VERSION="12020",
        DIECAST_SIM_COMPUTE_CAPABILITY="8.6",
        DIECAST_SIM_DEVICE_COUNT="2",
        DIECAST_SIM_MEMORY="4096",
    )
    assert outcome.clean == {
        "name": "diecast-sim GPU",
        "version": 12020,
        "count": 2,
        "attributes": [8, 6, 114],
        "memory": (4096, 4096),
        "load": "CUDA_ERROR_NO_BINARY_FOR_GPU",
    }
    outcome = simulate(host.describe_device, DIECAST_SIM_DEVICE_COUNT="0")
    assert outcome.result.args == ("CUDA_ERROR_NO_DEVICE",)
    outcome = simulate(host.describe_device, DIECAST_SIM_MEMORY="1G")
    assert outcome.status == 1
    assert 'DIECAST_SIM_MEMORY must be a number, not "1G"' in outcome.stderr


def test_work_runs_as_late_as_it_can(simulate):
    assert simulate(host.watch_progress).clean == [0, "CUDA_ERROR_NOT_READY", 1, 2]
    assert [simulate(host.cross_streams, waits).clean for waits in (False, True)] == [0, 1]
    assert [simulate(host.reuse_copy_source, pinned).clean for pinned in (False, True)] == [1, 2]


@pytest.mark.parametrize(("ahead", "drains"), [(0, 5), (1, 1)])
def test_report(simulate, ahead, drains):
    outcome = simulate(host.decode_loop, ahead)
    assert outcome.clean == 15
    traffic = {
        "bytes_read": 15 * (32 + 1) * 4,
        "distinct_bytes_read": 15 * (16 + 1) * 32,
        "bytes_written": 15 * 4,
    }
    (row,) = outcome.report.pop("kernels")
    assert row | traffic | {"name": "test", "launches": 15, "blocks": 15} == row
    assert row["warp_instructions"] == 15 * 12
    assert outcome.report == {
        "version": 1,
        "kernel_launches": 15,
        "graph_launches": 5,
        "drains": 1 + drains,  # The upload is one too.
        "hazards": 0,
        **traffic,
    }


def test_event_times_are_not_a_number(simulate):
    codes, milliseconds = simulate(host.time_events).clean
    assert codes == ["CUDA_ERROR_INVALID_HANDLE"] * 2 + ["CUDA_ERROR_NOT_READY"]
    assert np.isnan(milliseconds)


def test_host_functions_run_in_stream_order_and_cannot_call_the_driver(simulate):
    assert simulate(host.call_back).clean == [1, "CUDA_ERROR_NOT_PERMITTED", 2]


def test_copies_by_unified_address_and_by_rows(simulate):
    matrix = np.arange(48, dtype=np.uint32).reshape(6, 8)
    part, facts = simulate(host.copy_around, matrix).clean
    np.testing.assert_array_equal(part, np.pad(matrix[1:4, 2:7], ((0, 0), (1, 0))))
    assert facts == {"offset": 20, "bytes": 192, "memory type": 2}


def test_memory_is_freed_in_stream_order(simulate):
    assert simulate(host.free_in_order, False).clean == 1
    simulate(host.free_in_order, True).expect_hazard(r"PTX line 21 .* out of bounds")


def test_a_cooperative_grid_must_fit(simulate):
    assert simulate(host.cooperate, 64, flags=["--sms=2"]).clean == 64
    outcome = simulate(host.cooperate, 65, flags=["--sms=2"])
    outcome.expect_hazard("the cooperative grid has 65 blocks, and 64 fit")


# Two warps write to mapped memory, and then one thread raises a flag after those 256 bytes.
PUBLISH = HEADER + kernel("""
  st.global.u32 [%mine], %thread;
  bar.sync 0;
  @%leader st.release.sys.global.u32 [%a+256], 1;
""")
FLAG = r"@%leader st.release.sys"


@pytest.mark.parametrize(
    "store",
    [FLAG, "fence.acq_rel.sys; @%leader st.relaxed.sys", "membar.sys; @%leader st.volatile"],
)
def test_a_host_may_poll_mapped_memory(simulate, store):
    words, later_work_ran = simulate(host.poll, mutate(PUBLISH, FLAG, store)).clean
    assert words == [*range(64)] and not later_work_ran


@pytest.mark.parametrize(
    ("store", "report"),
    [
        ("@%leader st.relaxed.sys", "before the write to mapped memory at PTX line 20: no system"),
        ("fence.acq_rel.gpu; @%leader st.volatile", "no system-scope release"),
        ("@%leader st.release.gpu", "must be volatile or have the system's scope"),
        ("membar.sys; @%leader st", "must be volatile or have the system's scope"),
        ("trap; @%leader st", "trapped"),
    ],
)
def test_a_polling_host_needs_a_system_scope_release(simulate, store, report):
    simulate(host.poll, mutate(PUBLISH, FLAG, store)).expect_hazard(f"PTX line 22 .*{report}")


def test_a_host_that_only_sleeps_starts_no_work(simulate):
    assert simulate(host.sleep_then_look).clean == 0


def test_huge_allocations_are_finite_poisoned_and_untouched(simulate):
    refusal, words, page_faults = simulate(host.use_huge_memory).clean
    assert refusal == "CUDA_ERROR_OUT_OF_MEMORY"
    np.testing.assert_array_equal(words, [np.nan, 0, np.nan])
    assert page_faults < 30000  # Even huge pages would need 35,840 for 70 GiB.


def test_faults_are_sticky(simulate):
    outcome = simulate(host.use_after_free)
    outcome.expect_hazard(r"kernel test, PTX line 21 \(ld.global.u32\), block \(0,0,0\), thread")
    assert outcome.result == ["CUDA_ERROR_ILLEGAL_ADDRESS"] * 2
    assert outcome.report["hazards"] == 1


def test_host_copies_are_bounded(simulate):
    simulate(host.overrun_copy).expect_hazard("cuMemcpyHtoD: 20 bytes .* an allocation of 16")


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "rule"),
    [
        ((8, 6), (8, 4), 0, "each stride must be a multiple of 16"),
        ((8, 8), (257, 4), 0, "box must be 1 to 256"),
        ((8, 8), (8, 2), 0, "row of the box must be a multiple of 16"),
        ((8, 64), (8, 64), 128, "wider than the swizzle"),
    ],
)
def test_tensor_map_limits(simulate, shape, box, swizzle, rule):
    simulate(host.encode_map, shape, box, swizzle).expect_hazard(rule)


@pytest.mark.parametrize(
    ("shape", "rule"),
    [
        ({"shared": 232449}, "exceed the limit of 232448"),
        ({"threads": 1025}, "must have 1 to 1024 threads"),
        ({"grid": (1, 65536)}, "empty or too large"),
        ({"grid": (0,)}, "empty or too large"),
    ],
)
def test_launch_limits(run, shape, rule):
    run(HEADER + kernel(""), [Launch("test", ["a", "a"], **shape)], a=[0]).expect_hazard(rule)


def test_unknown_driver_calls(simulate):
    outcome = simulate(host.make_call, "cuStreamBeginCapture_v2")
    assert (outcome.status, outcome.result) == (1, "CUDA_ERROR_NOT_SUPPORTED")
    assert "error: the driver call cuStreamBeginCapture_v2 is not supported" in outcome.stderr
    assert simulate(host.make_call, "cuCtxRecordEvent").clean is False  # It came with CUDA 12.5.


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (HEADER + kernel("vadd4.u32.u32.u32 %r0, %r1, %r2, %r3;"), "`vadd4.u32.u32.u32` is not"),
        (HEADER + kernel("add.hi.u32 %r0, %r1, %r2;"), "line 19: .*the modifier .hi is unknown"),
        (HEADER + kernel("add.u32 %r0, %r1, %r2, %r3;"), "too many operands"),
        (HEADER + kernel("add.u64 %d0, %r1, %d2;"), "%r1 does not suit"),
        (HEADER + kernel("mov.u32 %r0, %pm0;"), "the name %pm0 is unknown"),
        (HEADER + kernel("call.uni helper, ();"), "`call.uni` is not supported"),
        (HEADER + kernel("{ inner: } bra inner;"), "there is no label inner"),
        (HEADER + kernel("", directives=".blocksareclusters"), "directive `.blocksarec"),
        (HEADER + kernel("")[:-3], "expected a name but found the end"),
        (b"\x7fELF" + bytes(60), "a bare cubin"),
        (b"\x50\xed\x55\xba\x01\x00\x10\x00" + bytes(8), "no PTX for sm_90a"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_unknown_code_is_an_error_that_names_it(simulate, image, message):
    outcome = simulate(host.load, image)
    assert outcome.status == 1
    assert re.match(f"diecast-sim: error: .*{message}", outcome.stderr)


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["--help"], 0, "usage: diecast-sim"),
        (["--version"], 0, "diecast-sim 0."),
        (["--", "sh", "-c", "echo $0; exit 7", "--fast"], 7, "--fast"),
        ([], 2, "name a program"),
        (["--quick", "--", "true"], 2, "unknown option --quick"),
        (["--sms", "0", "--", "true"], 2, "--sms takes a number from 1 to 1024"),
        (["--seed", "--", "true"], 2, "--seed needs a value"),
        (["--", "./absent"], 1, "cannot run ./absent"),
        (["--report", "absent/report.json", "--", "true"], 1, "cannot write absent/report.json"),
        (["--", "sh", "-c", "kill -TERM $$"], 1, "ended by a signal"),
    ],
)
def test_command_line(diecast_sim, tmp_path, arguments, status, text):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = subprocess.run(
        [diecast_sim, *arguments], capture_output=True, text=True, cwd=tmp_path, env=environment
    )
    assert process.returncode == status
    assert text in process.stdout + process.stderr
    assert not list(tmp_path.iterdir())


def test_a_signal_reaches_the_program_and_the_report_is_written(diecast_sim, tmp_path):
    report = tmp_path / "report.json"
    script = "trap 'exit 5' TERM; echo ready; for i in $(seq 300); do sleep 0.1; done"
    command = [diecast_sim, "--report", report, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 5
    assert json.loads(report.read_text())["kernels"] == []
