"""Compiles a language model with Diecast, and runs it in this process."""

from diecast._compiler import compile
from diecast._library import Error
from diecast._model import Completion, Model, Settings, Stream, load

__all__ = ["Completion", "Error", "Model", "Settings", "Stream", "compile", "load"]
