"""What the machine code must do with each buffer of the plan. The simulator sees only the PTX, and
ptxas is free to move, split and retag its loads."""


def broken_rules(access, buffer, is_output):
    is_early = access.phases != {"late"}
    if access.kind == "store" and is_early:
        yield "a store before the wait"
    # Attention skips the wait for pages that are older than this step. Whether it picks the right
    # ones depends on values, so that is for the simulator to check.
    is_old_page = buffer.kind == "cache" and "early" not in access.phases
    if access.kind in ("load", "copy") and is_output and is_early and not is_old_page:
        yield "an earlier kernel's output is read before the wait"
    is_fixed = buffer.kind in ("matrix", "vector", "bias", "constant")
    if ".CONSTANT" in access.instruction.opcode and not is_fixed:
        yield "a changing buffer is read through the non-coherent cache"
    # The lookup of one embedding cannot start before its id is known, and is no stream.
    # Nor is a bias, of which an epilogue takes one number.
    if access.kind == "load" and buffer.kind in ("matrix", "vector") and not access.is_lookup:
        if buffer.kind == "matrix" and "late" in access.phases:
            yield "a matrix is loaded after the wait"
        if ".128" not in access.instruction.opcode:
            yield "a weight is loaded in pieces under 16 bytes"


def launch_faults(launch, accesses, outputs):
    for index, buffer in enumerate(launch.buffers):
        own = [access for access in accesses if index in access.parameters]
        is_output = buffer.kind == "scratch" or buffer in outputs
        for access in own:
            for rule in broken_rules(access, buffer, is_output):
                yield rule, f"parameter {index}, at {access.instruction}"
        if not own:
            yield "a parameter is never used", f"parameter {index}"
        starts_early = any(access.phases == {"early"} or access.is_lookup for access in own)
        is_urgent = buffer.kind == "matrix" or (
            buffer.kind in ("vector", "bias") and launch.decodes
        )
        # Which experts to fetch, only an earlier kernel's route says.
        if buffer.experts and any(access.phases != {"late"} for access in own):
            yield "an expert is fetched before the wait", f"parameter {index}"
        if is_urgent and not starts_early and not buffer.experts:
            yield "nothing of a weight is fetched before the wait", f"parameter {index}"


def overdraws_registers(kernel):
    """A warpgroup that asks for more than the others give up waits for ever."""
    counts = [int(i.operands[-1], 16) for i in kernel.instructions if i.name == "USETMAXREG"]
    groups = kernel.threads // 128
    return counts and min(counts) + max(counts) * (groups - 1) > kernel.registers * groups


def find_faults(entries, kernels):
    """Maps each broken rule to one place that breaks it."""
    faults = {}
    for entry, launches in entries.items():
        # What earlier launches write is read from their machine code too, not from the plan.
        outputs = set()
        for launch in launches:
            name, buffers = launch.kernel, launch.buffers
            for rule, place in launch_faults(launch, kernels[name].accesses, outputs):
                faults.setdefault(rule, f"{entry}: {name}, {place}")
            for access in kernels[name].accesses:
                if access.kind == "store":
                    outputs |= {buffers[index] for index in access.parameters}
    for name, kernel in kernels.items():
        if overdraws_registers(kernel):
            faults.setdefault("setmaxnreg overdraws the block's registers", name)
    return faults


def check_rules(config, entries, kernels):
    faults = find_faults(entries, kernels)
    # Registers hold a head start of 32768 weights of a row, so a longer row has later loads too.
    if (width := config.get("intermediate_size", 0)) > 2**15:
        assert f"x{width}_" in faults.pop("a matrix is loaded after the wait")
    assert faults == {}
