"""Host code that test_driver.py runs under the simulator."""

import ctypes
import os
import resource
import time
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_void_p

import numpy as np

from sim.ptx import HEADER, kernel
from tools.common.cuda import (
    Driver,
    DriverError,
    Launch,
    TensorMap,
    aligned_bytes,
    pointer,
    structure,
)

# Adds 1 to the word at b. Each thread also reads a word of a, two threads to a sector.
INCREMENT = HEADER + kernel("""
  mad.wide.u32 %a, %thread, 16, %a;
  ld.global.u32 %r1, [%a];
  @%leader red.global.add.u32 [%b], 1;
""")


def code_of(call, *arguments):
    try:
        call(*arguments)
    except DriverError as error:
        return error.args[0]
    return "CUDA_SUCCESS"


def start():
    """The driver, a stream, a word of mapped host memory, and a launch that increments it."""
    driver = Driver()
    driver.load(INCREMENT)
    driver.upload("a", np.zeros(128, np.uint32))
    word = c_int.from_address(driver.create("cuMemHostAlloc", c_size_t(4), 2).value)
    word.value = 0
    mapped = driver.create("cuMemHostGetDevicePointer_v2", byref(word), 0)
    launch = Launch("test", ["a", np.uint64(mapped.value)])
    return driver, driver.create("cuStreamCreate", 1), word, launch


def describe_device():
    driver, name = Driver(), ctypes.create_string_buffer(64)
    driver.cuDeviceGetName(name, 64, 0)
    total = c_size_t()
    return {
        "name": name.value.decode(),
        "version": driver.create("cuDriverGetVersion", kind=c_int).value,
        "count": driver.create("cuDeviceGetCount", kind=c_int).value,
        "attributes": [
            driver.create("cuDeviceGetAttribute", key, 0, kind=c_int).value for key in (75, 76, 16)
        ],
        "memory": (driver.create("cuMemGetInfo_v2", byref(total)).value, total.value),
        "load": code_of(driver.load, INCREMENT),
    }


def watch_progress():
    """What the host sees of two launches: before any wait, after the first, and at the end."""
    driver, stream, word, launch = start()
    event = driver.create("cuEventCreate", 0)
    driver.launch(launch, stream)
    driver.cuEventRecord(event, stream)
    driver.launch(launch, stream)
    seen = [word.value, code_of(driver.cuEventQuery, event)]
    driver.cuEventSynchronize(event)
    seen.append(word.value)
    driver.cuStreamSynchronize(stream)
    return [*seen, word.value]


def cross_streams(waits):
    driver, stream, word, launch = start()
    other, event = driver.create("cuStreamCreate", 1), driver.create("cuEventCreate", 0)
    driver.launch(launch, stream)
    driver.cuEventRecord(event, stream)
    if waits:
        driver.cuStreamWaitEvent(other, event, 0)
    driver.cuStreamSynchronize(other)
    return word.value


def reuse_copy_source(is_pinned):
    driver, stream, pinned, _ = start()
    source = pinned if is_pinned else c_int()
    source.value = 1
    driver.cuMemcpyHtoDAsync_v2(driver.buffers["a"][0], byref(source), c_size_t(4), stream)
    source.value = 2
    driver.cuStreamSynchronize(stream)
    return driver.download("a")[0]


def decode_loop(ahead):
    """Five graphs of three kernels, with the host `ahead` graphs in front of what it waits for."""
    driver, stream, word, launch = start()
    graph, events = driver.graph([launch] * 3), []
    for step in range(5 + ahead):
        if step < 5:
            events.append(driver.create("cuEventCreate", 0))
            driver.cuGraphLaunch(graph, stream)
            driver.cuEventRecord(events[step], stream)
        if step >= ahead:
            driver.cuEventSynchronize(events[step - ahead])
    return word.value


def time_events():
    driver, stream, _, launch = start()
    first, last, untimed = (driver.create("cuEventCreate", flags) for flags in (0, 0, 2))
    elapsed = c_float()
    driver.cuEventRecord(first, stream)
    codes = [code_of(driver.cuEventElapsedTime, byref(elapsed), first, last)]
    driver.launch(launch, stream)
    for event in (untimed, last):
        driver.cuEventRecord(event, stream)
        codes.append(code_of(driver.cuEventElapsedTime, byref(elapsed), first, event))
    driver.cuEventSynchronize(last)
    driver.cuEventElapsedTime(byref(elapsed), first, last)
    return codes, elapsed.value


def call_back():
    driver, stream, word, launch = start()
    seen = []
    function = ctypes.CFUNCTYPE(None, c_void_p)(
        lambda _: seen.extend([word.value, code_of(driver.allocate, 4)])
    )
    driver.launch(launch, stream)
    driver.cuLaunchHostFunc(stream, function, None)
    driver.launch(launch, stream)
    driver.cuStreamSynchronize(stream)
    return [*seen, word.value]


def copy_around(matrix):
    """To the device, across it, and three rows of five words back."""
    driver, size, part = Driver(), c_size_t(matrix.nbytes), np.zeros((3, 6), np.uint32)
    first, second = driver.allocate(matrix.nbytes), driver.allocate(matrix.nbytes)
    driver.cuMemcpy(first, pointer(matrix), size)
    driver.cuMemcpyAsync(second, first, size, None)
    end = structure(
        **{"x": c_size_t, "y": c_size_t, "type": c_uint, "host": c_void_p, "device": c_void_p},
        **{"array": c_void_p, "pitch": c_size_t},
    )
    copy = structure(source=end, target=end, width=c_size_t, height=c_size_t)(
        end(8, 1, 2, None, second, None, 32), end(4, 0, 1, pointer(part), None, None, 24), 20, 3
    )
    driver.cuMemcpy2D_v2(byref(copy))
    inside, length = c_void_p(second.value + 20), c_size_t()
    base = driver.create("cuMemGetAddressRange_v2", byref(length), inside)
    kind = driver.create("cuPointerGetAttribute", 2, inside, kind=c_uint).value
    return part, {"offset": inside.value - base.value, "bytes": length.value, "memory type": kind}


def free_in_order(frees_first):
    driver, stream, word, launch = start()
    address = driver.create("cuMemAllocAsync", c_size_t(512), stream)
    launch.arguments[0] = np.uint64(address.value)
    steps = [lambda: driver.launch(launch, stream), lambda: driver.cuMemFreeAsync(address, stream)]
    for step in steps[:: -1 if frees_first else 1]:
        step()
    driver.cuStreamSynchronize(stream)
    return word.value


def cooperate(blocks):
    driver, stream, word, launch = start()
    function, _, pointers = driver.prepare(launch)
    driver.cuLaunchCooperativeKernel(function, blocks, 1, 1, 32, 1, 1, 0, stream, pointers)
    driver.cuStreamSynchronize(stream)
    return word.value


def poll(ptx):
    """Spins on the word after the 64 that a kernel writes. A second launch writes elsewhere."""
    driver = Driver()
    driver.load(ptx)
    address = driver.create("cuMemHostAlloc", c_size_t(1024), 2).value
    words = (c_uint * 256).from_address(address)
    words[:] = [0] * 256
    for offset in (0, 512):
        driver.launch(Launch("test", [np.uint64(address + offset)] * 2, threads=64))
    while not words[64]:
        pass
    return words[:64], bool(words[128 + 64])


def sleep_then_look():
    driver, stream, word, launch = start()
    driver.launch(launch, stream)
    time.sleep(0.3)
    return word.value


def use_huge_memory():
    driver, size, words = Driver(), 70 << 30, np.zeros(3, np.float32)
    start = driver.allocate(size)
    refusal = code_of(driver.allocate, 11 << 30)
    driver.cuMemsetD8_v2(c_void_p(start.value + 4), 0, c_size_t(size - 8))
    for index, offset in enumerate([0, size // 2, size - 4]):
        driver.cuMemcpyDtoH_v2(pointer(words[index:]), c_void_p(start.value + offset), c_size_t(4))
    driver.cuMemFree_v2(start)
    driver.allocate(11 << 30)
    return refusal, words, resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def mebibytes_free_after_each(sizes):
    driver, found = Driver(), []
    for size in sizes:
        code = code_of(driver.allocate, size)
        free = driver.create("cuMemGetInfo_v2", byref(c_size_t()), kind=c_size_t).value
        found.append(free / 2**20 if code == "CUDA_SUCCESS" else code)
    return found


def use_after_free():
    driver, stream, _, launch = start()
    driver.cuMemFree_v2(driver.buffers["a"][0])
    driver.launch(launch, stream)
    return [code_of(driver.cuStreamSynchronize, stream), code_of(driver.allocate, 4)]


def overrun_copy():
    driver, words = Driver(), np.zeros(5, np.uint32)
    driver.cuMemcpyHtoD_v2(driver.allocate(16), pointer(words), c_size_t(20))


def encode_map(shape, box, swizzle):
    driver = Driver()
    driver.upload("a", np.zeros(shape, np.float32))
    driver.encode(TensorMap("a", box, swizzle))


def make_call(name):
    driver = Driver()
    return hasattr(driver.library, name) and code_of(getattr(driver, name))


def load(image):
    Driver().load(image)


def cutlass_gemm(library, image, a, b):
    """a times the transpose of b, by the kernel and the library of cutlass_gemm.cu."""
    driver, libc = Driver(), ctypes.CDLL(None)
    driver.load(image)
    # The library needs the driver's symbols, and names parts of libcudart that it never calls.
    ctypes.CDLL("libcuda.so.1", os.RTLD_GLOBAL)
    libc.dlopen.restype = c_void_p
    handle = libc.dlopen(os.fsencode(library), os.RTLD_LAZY)
    assert handle, f"cannot load {library}"
    c = np.full((len(a), len(b)), np.nan, np.float32)
    addresses = [driver.upload(name, array) for name, array in {"a": a, "b": b, "c": c}.items()]
    sm_count = driver.create("cuDeviceGetAttribute", 16, 0, kind=c_int)
    params, shape = aligned_bytes(4096), (c_uint * 5)()
    size = ctypes.CDLL(library, handle=handle).prepare(
        pointer(params), shape, *addresses, *c.shape, a.shape[1], sm_count
    )
    *grid, threads, shared = shape
    driver.launch(Launch("matmul", [params[:size]], tuple(grid), threads, shared, cluster=(2, 2)))
    return driver.download("c")
