"""Host code that test_driver.py runs under the simulator."""

import ctypes
import resource
from ctypes import byref, c_int, c_size_t, c_void_p

import numpy as np

from sim.cuda import Driver, DriverError, Launch, TensorMap, pointer
from sim.ptx import HEADER, kernel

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
