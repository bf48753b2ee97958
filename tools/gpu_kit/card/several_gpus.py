"""Stage 1: tiny models that are split over several GPUs, where the machine has them."""

from .accuracy import Model, check_model
from .machine import describe_gpu
from .support import Failed, Figures, Skipped, join_ids, read_info, run_artifact


def check_collectives(name: str) -> Figures:
    model = Model(name)
    info, found = read_info(model.artifact), describe_gpu()["gpus"]
    if found < info["gpus"]:
        raise Skipped(f"it needs {info['gpus']} GPUs, and this machine has {found}")
    figures = check_model(name, pdl=True)
    # A handshake that orders too little would show in some of these many steps.
    steps = min(info["context"] - 3, 100)
    given = ("--ids", join_ids(model.ids[:3]), "--max-tokens", steps, "--ignore-eos")
    command = (model.artifact, "generate", *given, "--seed", 1, "--logprobs", 5, "--json")
    if run_artifact(*command) != run_artifact("env", "DIECAST_COLLECTIVES=nccl", *command):
        raise Failed("NCCL changes the tokens or their logprobs")
    return figures
