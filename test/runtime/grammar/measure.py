"""Takes the figures of docs/internals/measuring.md. Run it from test/, as a module."""

import argparse
import json
import random
import re
import statistics
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import jsonschema
import numpy as np
import referencing

from conftest import BUILD
from runtime.grammar.conftest import Grammars, Refused
from tools.common.programs import Artifact

# An answer to this goes on for as long as it is allowed, through strings, numbers and keys.
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "role": {"enum": ["admin", "editor", "viewer"]},
        "tags": {"type": "array", "items": {"type": "string", "maxLength": 20}},
    },
    "required": ["name", "age", "role", "tags"],
}
ENDLESS = {"type": "array", "items": PERSON, "minItems": 100}


def closing_biases(artifact: Artifact) -> dict[int, float]:
    """Random weights would never close a string, among 100,000 other tokens."""
    biases = {'"': 11.0, ",": 6.0, ":": 6.0, "}": 6.5, "]": 7.0}
    return {
        json.loads(artifact.run("tokenize", text).stdout)[-1]: bias for text, bias in biases.items()
    }


def report(name: str, seconds: list[float]) -> None:
    median, high = np.percentile(seconds, [50, 99]) * 1000
    print(f"{name}: median {median:.3f} ms, 99th percentile {high:.3f} ms, of {len(seconds)}")


def measure_times(schemas: list, tokenizer: Path) -> None:
    firsts, masks = [], []
    command = [BUILD / "test/bin/grammar-driver", tokenizer]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        grammars = Grammars(process)
        print(f"the first constraint: {grammars.ask({'regex': 'a'})['seconds']:.3f} s")
        for schema in schemas:
            try:
                answer = grammars.ask({"json": schema}, walks=1, most=100)
            except Refused:
                continue
            firsts.append(answer["seconds"])
            masks += answer["mask_seconds"]
    report("to the first mask", firsts)
    report("each mask", masks)


def measure_validity(schemas: list, artifact: Artifact) -> None:
    settings = {"temperature": 1, "max_tokens": 512, "logit_bias": closing_biases(artifact)}
    lines = [
        {"prompt": "JSON:", "seed": seed, "structured_outputs": {"json": schema}, **settings}
        for seed, schema in enumerate(schemas)
    ]
    outcomes = Counter()
    for schema, answer in zip(
        schemas, artifact.answers(lines, "--threads=1", status=None), strict=True
    ):
        if "error" in answer:
            outcomes["refused: " + re.sub(r"^line \d+: | at #.*", "", answer["error"])] += 1
        elif answer["finish_reason"] != "stop":
            outcomes["unfinished"] += 1
        else:
            kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
            # With an empty registry, nothing is fetched.
            validator = kind(schema, registry=referencing.Registry())
            outcomes["valid" if validator.is_valid(json.loads(answer["text"])) else "INVALID"] += 1
    for outcome, count in outcomes.most_common():
        print(count, outcome)


def measure_speed(artifact: Artifact, batch: int, tokens: int, pairs: int, folder: Path) -> None:
    schema = folder / "schema.json"
    schema.write_text(json.dumps(ENDLESS))
    flags = [f"--logit-bias={id}={bias}" for id, bias in closing_biases(artifact).items()]
    flags += [f"{index}" for index in range(batch)]
    flags += ["--temperature=1", "--seed=0", "--ignore-eos", f"--max-tokens={tokens}", "--json"]

    def speed(*constraint: object) -> float:
        notes = artifact.run("generate", *flags, *constraint).stderr
        assert f" {batch * tokens} new" in notes
        return float(re.search(r"then ([\d.]+) tokens/s", notes)[1])

    speeds = [(speed(), speed("--json-schema", schema)) for _ in range(pairs)]
    slowdowns = sorted(100 * (free / held - 1) for free, held in speeds)
    free, held = map(statistics.median, zip(*speeds, strict=True))
    print(f"batch {batch}: {free} tokens/s, and {held} with a schema")
    print(f"slower by {statistics.median(slowdowns):.1f}%, of {np.round(slowdowns, 1)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=["validity", "times", "speed"])
    parser.add_argument(
        "model", type=Path, help="a CPU artifact, or for times a tokenizer's folder"
    )
    parser.add_argument("--schemas", type=Path, help="a folder, at any depth of which are schemas")
    parser.add_argument("--count", type=int, default=1300, help="of schemas, drawn with a seed")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=96)
    parser.add_argument("--pairs", type=int, default=9)
    arguments = parser.parse_args()
    artifact = Artifact(arguments.model, None)
    if arguments.figure == "speed":
        with tempfile.TemporaryDirectory() as folder:
            measure_speed(
                artifact, arguments.batch, arguments.tokens, arguments.pairs, Path(folder)
            )
        return
    files = random.Random(0).sample(sorted(arguments.schemas.rglob("*.json")), arguments.count)
    schemas = [json.loads(file.read_bytes()) for file in files]
    if arguments.figure == "times":
        measure_times(schemas, arguments.model)
    else:
        measure_validity(schemas, artifact)


if __name__ == "__main__":
    main()
