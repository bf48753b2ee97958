"""That each of the GPU kit's checks of batches, sampling and preemption can fail."""

import json

import numpy as np
import pytest

from gpu_kit.conftest import SHAPE, Kit, unpack, wrap
from support.marks import long

# For an artifact's wrapper. It runs an edit on the answers of each `generate` from a file.
EDIT = """
if sys.argv[1] == "generate":
    answers = [json.loads(line) for line in output.splitlines()]
    path = sys.argv[sys.argv.index("--stats") + 1]
    stats, is_smallest_pool = json.load(open(path)), "--kv-memory" in sys.argv
    {}
    output = "\\n".join(map(json.dumps, answers))
    open(path, "w").write(json.dumps(stats))
"""
ONE_ULP = 'entry = answers[{}]["logprobs"][-1]; entry["logprob"] *= 1 + 2**-23'
DRAWS_ONE_TOKEN = 'answers[0]["ids"] = answers[0]["ids"][:1]'


def failure_of(kit, job):
    kit.run("--only", job, "--again", status=1)
    return kit.outcomes()[job]["message"]


@pytest.mark.parametrize(
    ("series", "edit", "words"),
    [
        ("batch", ONE_ULP.format(4), "the batch changes 1 of 6 answers: [4]"),
        ("batch", 'stats["most_running"] = 1', "no two sequences ran together"),
        ("preemption", 'stats["preemptions"] = 0', "preempted no sequence"),
        long(
            "preemption",
            f"if is_smallest_pool: {ONE_ULP.format(1)}",
            "preemption changes 1 of 6 answers: [1]",
        ),
        long("sampling", DRAWS_ONE_TOKEN, "transformers keeps"),
        long(
            "sampling",
            'if "logprobs" in answers[1]: answers[1]["ids"][-1] ^= 1',
            "the batch changes 1 of 7 answers: [1]",
        ),
    ],
)
def test_a_fault_in_a_batch_fails(fast, series, edit, words):
    kit = fast.copied()
    wrap(kit.folder / "models/mixed", EDIT.format(edit))
    assert words in failure_of(kit, f"1/{series}/mixed")


@pytest.mark.long
@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (f'if "--no-draft" in sys.argv: {ONE_ULP.format(2)}', "speculation changes 1 of 5 answers"),
        ('stats["accepted_tokens"] = 0', "drafts was accepted"),
    ],
)
def test_a_fault_in_speculation_fails(fast, edit, words):
    kit = fast.copied()
    wrap(kit.folder / "shapes" / SHAPE / "drafting", EDIT.format(edit))
    assert words in failure_of(kit, f"3/same_answers/{SHAPE}/drafting")


@pytest.mark.long
def test_a_sampler_that_keeps_too_much_fails(fast):
    kit = fast.copied()
    path = kit.folder / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["truncations"][1]["kept"].pop()
    path.write_text(json.dumps(manifest))
    assert "{'top_p': 0.8} draws" in failure_of(kit, "1/sampling/mixed")


def test_the_rule_for_logprobs(unpacked, monkeypatch):
    """The answers here are transformers' own, with more and more error."""
    from tools.gpu_kit.card import accuracy, batches
    from tools.gpu_kit.card.support import Failed

    monkeypatch.setattr(accuracy, "KIT", unpacked)
    batch = batches.Batch(accuracy.Model("mixed"))

    def entry(row, id):
        logprobs = row - np.logaddexp.reduce(row)
        top = [{"id": other, "logprob": logprobs[other]} for other in np.argsort(-row)[:20]]
        return {"logprob": logprobs[id], "top": top}

    def answers(logits):
        return [
            {"ids": ids, "logprobs": list(map(entry, rows, ids))}
            for rows, ids in zip(logits, batch.continuations, strict=True)
        ]

    assert batch.check_logprobs(answers(batch.rough)) == {"error_over_bf16": 1}
    with pytest.raises(Failed, match=r"1\.60 times that of bf16"):
        batch.check_logprobs(answers(batch.exact + 1.6 * (batch.rough - batch.exact)))
    for wrong_row in (batch.exact[4, 6], np.full_like(batch.exact[4, 7], np.nan)):
        logits = batch.exact.copy()
        logits[4, 7] = wrong_row
        with pytest.raises(Failed, match=r"1 rows .* \[\(200, 7\)\]"), np.errstate(all="ignore"):
            batch.check_logprobs(answers(logits))
    with pytest.raises(Failed, match="the biases ask for"):
        batch.check_logprobs(answers(batch.exact)[::-1])

    def first_tokens(ids):
        return [{"ids": [id], "prompt_tokens": 1} for id in ids]

    batch.check_first_tokens(first_tokens(batch.rough[:, 0].argmax(1)))
    with pytest.raises(Failed, match="and in transformers with"):
        batch.check_first_tokens(first_tokens(batch.exact[:, 0].argmin(1)))


@pytest.mark.long
def test_a_fault_in_a_constraint_fails(diecast, diecast_sim, tmp_path):
    from tools.gpu_kit.archive import pack
    from tools.gpu_kit.models import MODELS

    archive = tmp_path / "kit.tar.xz"
    pack(archive, diecast, {"constrained": MODELS["constrained"]}, {}, {}, [], {}, [])
    kit = Kit(unpack(archive, tmp_path), tmp_path / "results.json", (diecast_sim, "--"))
    kit.run("--only", "1/constraints/constrained")
    wrap(kit.folder / "models/constrained", EDIT.format('answers[2]["text"] += "a"'))
    assert "does not match" in failure_of(kit, "1/constraints/constrained")


@pytest.mark.long
def test_several_gpus_run_where_there_are_enough(diecast, diecast_sim, tmp_path):
    from tools.gpu_kit.archive import pack
    from tools.gpu_kit.models import MODELS

    archive, job = tmp_path / "kit.tar.xz", "1/several_gpus/experts_on_2"
    pack(archive, diecast, {"experts_on_2": MODELS["experts_on_2"]}, {}, {}, [], {}, [])
    folder = unpack(archive, tmp_path)
    for gpus, status in ((1, "skipped"), (2, "passed")):
        kit = Kit(folder, tmp_path / f"{gpus}.json", (diecast_sim, "--fast", "--gpus", gpus, "--"))
        kit.run("--only", job)
        assert kit.statuses()[job] == status
    wrap(folder / "models/experts_on_2", 'output += " " * ("DIECAST_COLLECTIVES" in os.environ)')
    assert "NCCL changes" in failure_of(kit, job)
