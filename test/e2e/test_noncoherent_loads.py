"""ptxas moves `ld.global.nc` above the wait for the earlier kernel, so such a load may read only
what no kernel writes."""

import json
import re
from collections import defaultdict

from e2e.programs import run
from e2e.shapes import SHAPES


def changing_parameters(module):
    """PTX's names for the parameters that some launch binds to other than a weight or a table."""
    names, makers = set(), {}
    for line in module.splitlines():
        if made := re.match(r"\s*(%\w+) = plan\.(\w+)", line):
            makers[made[1]] = made[2]
        elif launch := re.search(r"plan\.launch @(\w+) .*?\((.*?)\)", line):
            for index, argument in enumerate(launch[2].split(", ")):
                if makers[argument] not in ("weight", "constant"):
                    names.add(f"{launch[1]}_param_{index}")
    return names


def unsafe_loads(ptx, changing):
    found = []
    for kernel in ptx.split(".entry")[1:]:
        feeds, loads = defaultdict(set), []
        for opcode, target, sources in re.findall(
            r"([a-z][\w.:]+)\s+(%\w+|{[^;{]*?}),(.*);", kernel
        ):
            names = re.findall(r"%?\w+", sources)
            if opcode.startswith("ld.global") and ".nc" in opcode:
                loads.append((names[0], f"{opcode} {target},{sources}"))
            # A loaded index may go into an address, but it is not the address's buffer.
            if opcode.startswith("ld.param") or not opcode.startswith(("ld.", "atom.")):
                for name in names:
                    feeds[name].add(target)
        derived, pending = set(), list(changing)
        while pending:
            if (name := pending.pop()) not in derived:
                derived.add(name)
                pending += feeds[name]
        found += [text for address, text in loads if address in derived]
    return found


def test_only_weights_and_tables_are_read_so(diecast, tmp_path):
    for name in ("llama-3.2-1b", "qwen3-0.6b"):
        (tmp_path / "config.json").write_text(json.dumps(SHAPES[name] | {"num_hidden_layers": 2}))
        command = (diecast, "compile", tmp_path, "--random-weights", 0, "-o", "-", "--emit")
        changing = changing_parameters(run(*command, "mlir").stdout)
        ptx = run(*command, "ptx").stdout
        assert not unsafe_loads(ptx, changing)
        assert unsafe_loads(ptx.replace("ld.global.", "ld.global.nc."), changing)
