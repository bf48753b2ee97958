"""Stage 1: batches of mixed prompts, against transformers and against each prompt alone."""

from collections.abc import Sequence

import numpy as np

from .accuracy import Model
from .generation import (
    NO_REUSE,
    Answer,
    Line,
    generate_both_ways,
    generate_together,
    require_same_answers,
)
from .sampling import greedy, sampled
from .support import Failed, Figures, read_info


def forced(prompt: Sequence[int], continuation: Sequence[int]) -> Line:
    """Teacher forcing: the biases rank the tokens, and the penalty retires each after its turn.
    Logprobs ignore both, and no near tie can lead away from the sequence of the stored logits."""
    bias = {str(id): 1000 * rank for rank, id in enumerate(reversed(continuation), 1)}
    line = greedy(prompt) | {"max_tokens": len(continuation), "logprobs": 20}
    return line | {"logit_bias": bias, "presence_penalty": 1e6}


def shown_logprobs(answer: Answer) -> list[list[tuple[int, float]]]:
    """For each new token, its own id and logprob, and then those of the likeliest tokens."""
    return [
        [(id, entry["logprob"]), *((other["id"], other["logprob"]) for other in entry["top"])]
        for id, entry in zip(answer["ids"], answer["logprobs"], strict=True)
    ]


class Batch:
    """`exact` and `rough` are transformers' logits in f32 and bf16, by prompt and new token."""

    def __init__(self, model: Model) -> None:
        self.artifact, stored = model.artifact, model.stored
        ends = np.cumsum(stored["batch_lengths"])[:-1]
        self.prompts = [ids.tolist() for ids in np.split(stored["batch_ids"], ends)]
        self.continuations = stored["batch_continuations"].tolist()
        self.exact, self.rough = stored["batch_exact"], stored["batch_rough"]
        self.lines = list(map(forced, self.prompts, self.continuations))

    def check_logprobs(self, answers: Sequence[Answer]) -> Figures:
        """The accuracy rule, on as much of each row of logits as the answers to `lines` show."""
        for answer, continuation in zip(answers, self.continuations, strict=True):
            if answer["ids"] != continuation:
                raise Failed(f"the biases ask for {continuation}, but it gives {answer['ids']}")
        shown = np.array([shown_logprobs(answer) for answer in answers])
        ids, found = shown[..., 0].astype(int), shown[..., 1]
        exact, rough = (np.take_along_axis(rows, ids, axis=2) for rows in (self.exact, self.rough))
        # A logprob is a logit less a constant of its row, which a standard deviation ignores.
        errors, own = (np.std(values - exact, axis=2) for values in (found, rough))
        if (wrong := np.argwhere(~(errors <= 3 * own.max()))).size:
            places = [(len(self.prompts[prompt]), step) for prompt, step in wrong[:12].tolist()]
            raise Failed(
                f"{len(wrong)} rows of logprobs are wrong; (prompt length, step): {places}"
            )
        if (ratio := float(np.linalg.norm(errors) / np.linalg.norm(own))) > 1.5:
            raise Failed(f"the error of the logprobs is {ratio:.2f} times that of bf16 itself")
        return {"error_over_bf16": round(ratio, 3)}

    def check_first_tokens(self, answers: Sequence[Answer]) -> None:
        """Each must be the best choice, or nearly tie with it."""
        for answer, exact, rough in zip(answers, self.exact[:, 0], self.rough[:, 0], strict=True):
            if exact.max() - exact[answer["ids"][0]] > 3 * np.abs(rough - exact).max():
                raise Failed(
                    f"a prompt of {answer['prompt_tokens']} tokens goes on with "
                    f"{answer['ids'][0]}, and in transformers with {exact.argmax()}"
                )

    def check_together(self, *flags: object, under: Sequence[object] = ()) -> Figures:
        answers, figures = generate_together(self.artifact, self.lines, *flags, under=under)
        return figures | self.check_logprobs(answers)


def check_batch(name: str) -> Figures:
    batch = Batch(Model(name))
    answers, figures = generate_both_ways(batch.artifact, batch.lines)
    figures |= batch.check_logprobs(answers)
    # A batch that is all greedy, with no logprobs, may skip most of the sampler.
    answers, _ = generate_both_ways(batch.artifact, list(map(greedy, batch.prompts)))
    batch.check_first_tokens(answers)
    return figures


def check_preemption(name: str) -> Figures:
    batch = Batch(Model(name))
    info = read_info(batch.artifact)
    smallest_pool = ("--kv-memory", info["kv_cache_bytes"] // info["batch"])
    lines = [
        sampled(line["ids"], index) if index % 2 else line for index, line in enumerate(batch.lines)
    ]
    expected, _ = generate_together(batch.artifact, lines, NO_REUSE)
    found, figures = generate_together(batch.artifact, lines, NO_REUSE, *smallest_pool)
    require_same_answers("preemption", found, expected)
    # With prefix reuse, a sequence resumes from those of its pages that are still cached.
    reusing = batch.check_together(*smallest_pool)
    if min(figures["preemptions"], reusing["preemptions"]) == 0:
        raise Failed("the smallest pool preempted no sequence")
    return figures | {"error_over_bf16": reusing["error_over_bf16"]}
