"""Gated DeltaNet on both targets. Its decay is slow in these models, so a lost state shows."""

import pytest

from e2e.test_batches import check_logprobs, prompts_of, scored
from support.marks import long
from tools.common.accuracy import check
from tools.common.families import QWEN3_5
from tools.common.patterns import find
from tools.common.programs import join_ids

SHAPES = {
    "published": {
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 3,
    },
    "narrow": {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_conv_kernel_dim": 1},
    "odd": {"linear_key_head_dim": 72, "linear_value_head_dim": 104, "linear_conv_kernel_dim": 16},
    "widest": {
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 16,
    },
    "last": {"layer_types": ["full_attention", "linear_attention"]},
}


@pytest.mark.parametrize("name", ["published", *map(long, list(SHAPES)[1:])])
def test_shapes(tiny_model, for_each_target, name):
    folder = tiny_model(**QWEN3_5 | SHAPES[name])
    check(for_each_target(folder, "--context", 256), folder, 122, decoded=24)


@pytest.mark.long
def test_a_prompt_of_several_steps(tiny_model, for_each_target):
    folder = tiny_model(**QWEN3_5, max_position_embeddings=2304)
    check(for_each_target(folder).simulated("--fast"), folder, 2170, decoded=20)


def test_prefixes_are_reused(tiny_model, for_each_target):
    """Later prompts go on from the end of an earlier one, or leave it before its end."""
    folder = tiny_model(**QWEN3_5)
    artifact = for_each_target(folder, "--batch", 3, "--context", 320).simulated("--fast")
    shared, *tails = prompts_of([151, 1, 9, 70, 40])
    prompts = [
        shared,
        *(shared + tail for tail in tails),
        shared[:130] + tails[1],
        shared[:70],
        tails[1],
    ]
    check_logprobs(folder, prompts, artifact.answers(scored(prompts, 3)))

    given = ("--ids", join_ids(shared), "--ids", join_ids(prompts[4]), "--max-tokens", 1)
    assert int(find(r"\((\d+) cached", artifact.run("generate", *given).stderr)[1]) >= 128
