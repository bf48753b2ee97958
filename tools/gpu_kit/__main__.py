"""The command line of ./dev gpu-kit, which has built the programs."""

import argparse
import sys
from pathlib import Path

from .card.support import Failed, note

BUILD = Path(__file__).resolve().parents[2] / "build"


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev gpu-kit")
    parser.add_argument("output", type=Path, nargs="?", default=BUILD / "diecast-gpu-kit.tar.xz")
    output = parser.parse_args().output
    if output.is_dir() or not output.parent.is_dir():
        note(f"error: cannot write {output}; name a file in a folder that exists")
        return 1

    # These import PyTorch, which takes seconds.
    from tools.common.shapes import SHAPES

    from .archive import pack
    from .calibration import CALIBRATIONS
    from .models import MODELS
    from .serving import SERVED
    from .shapes import DRAFTED, QUANTIZED, TUNED, split_name

    shapes = SHAPES | {name: SHAPES[split_name(name)[0]] for name in QUANTIZED}
    try:
        pack(output, BUILD / "bin/diecast", MODELS, shapes, CALIBRATIONS, TUNED, SERVED, DRAFTED)
    except (Failed, AssertionError, OSError) as error:
        note(f"error: {error}")
        return 1
    note(
        f"wrote {output.stat().st_size / 1e6:.1f} MB; docs/internals/gpu-kit.md says how to run it"
    )
    print(output)
    return 0


if __name__ == "__main__":
    sys.exit(main())
