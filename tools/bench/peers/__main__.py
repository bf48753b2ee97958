"""A worker: answers calls to one peer's module, a line of JSON each, until its input ends."""

import importlib
import json
import os
import sys

# The peers print freely, so the answers get a descriptor of their own.
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)

target: object = importlib.import_module(f"{__package__}.{sys.argv[1]}")
for line in sys.stdin:
    name, arguments = json.loads(line)
    result = getattr(target, name)(**arguments)
    # Once there is a model, the calls go to it.
    if name == "Model":
        target, result = result, None
    print(json.dumps(result), file=answers, flush=True)
