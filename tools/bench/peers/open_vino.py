"""OpenVINO GenAI, on a model that Optimum exports and NNCF compresses."""

import shutil
from pathlib import Path

import numpy as np
import openvino
import openvino_genai as api

from .timing import Stopwatch

MODEL = "openvino_model.xml"


def version() -> str:
    return str(api.__version__).partition("-")[0]


def export(checkpoint: str, output: str) -> None:
    """Keeps the weights in bf16."""
    from optimum.exporters.openvino import main_export
    from optimum.intel import OVConfig

    task = "text-generation-with-past"
    # With no config at all, Optimum would compress a large model to int8.
    main_export(checkpoint, output, task=task, ov_config=OVConfig(dtype="auto"))


def compress(source: str, output: str, bits: int, group: int | None) -> None:
    import nncf

    model = openvino.Core().read_model(Path(source, MODEL))
    if bits == 4:
        mode = nncf.CompressWeightsMode.INT4_SYM
        model = nncf.compress_weights(model, mode=mode, group_size=group or -1, all_layers=True)
    else:
        model = nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_ASYM)
    openvino.save_model(model, Path(output, MODEL), compress_to_fp16=False)
    for config in Path(source).glob("*.json"):
        shutil.copy(config, output)


class Streamer(api.StreamerBase):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.watch = Stopwatch()

    def write(self, tokens: int | list[int]) -> object:
        for _ in tokens if isinstance(tokens, list) else [tokens]:
            self.watch.token()
        return api.StreamingStatus.RUNNING

    def end(self) -> None:
        pass


class Model:
    def __init__(
        self,
        path: str,
        threads: int,
        context: int,
        attention: str,
        precision: str,
        activation_group: int = 0,
    ) -> None:
        self.pipeline = api.LLMPipeline(
            path,
            "CPU",
            INFERENCE_NUM_THREADS=threads,
            ATTENTION_BACKEND=attention,
            INFERENCE_PRECISION_HINT=precision,
            DYNAMIC_QUANTIZATION_GROUP_SIZE=activation_group,
        )

    def generate(self, prompt: list[int], new_tokens: int) -> dict[str, float]:
        ids = openvino.Tensor(np.array([prompt], np.int64))
        options = api.GenerationConfig(max_new_tokens=new_tokens, ignore_eos=True)
        streamer = Streamer()
        self.pipeline.generate(ids, options, streamer)
        return streamer.watch.result(new_tokens)
