"""Runs the converter that the first argument names. It knows tokenizers only by their digests, so
it is told that of a tiny model."""

import runpy
import sys
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerFast

del sys.argv[0]
sys.path[:1] = [str(Path(sys.argv[0]).parent), str(Path(sys.argv[0]).with_name("gguf-py"))]

from conversion.base import TextModel  # noqa: E402

# A family's own class would add tokens that the model has no rows for.
AutoTokenizer.from_pretrained = PreTrainedTokenizerFast.from_pretrained
TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
TextModel.__init_subclass__ = classmethod(
    lambda own: setattr(own, "set_vocab", TextModel._set_vocab_gpt2)
)
runpy.run_path(sys.argv[0], run_name="__main__")
