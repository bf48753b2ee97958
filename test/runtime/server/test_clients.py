"""The official OpenAI client and lm-eval, unchanged, against SmolLM2-135M-Instruct."""

import json
import os

import pytest
import torch
import transformers

from runtime.server.harness import serving
from support.extras import python_with
from tools.common.models import load
from tools.common.programs import run

pytestmark = [pytest.mark.long, pytest.mark.unsanitized]

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
OPENAI = """
import json, sys, openai
client = openai.OpenAI(base_url=sys.argv[1], api_key="secret", _strict_response_validation=True)
model = client.models.list().data[0].id
asked = dict(model=model, messages=json.loads(sys.argv[2]), temperature=0, max_tokens=16)
whole = client.chat.completions.create(**asked, logprobs=True, top_logprobs=2).choices[0]
chunks = list(
    client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
)
with client.chat.completions.stream(**asked) as stream:
    gathered = stream.get_final_completion().choices[0].message.content
text = dict(model=model, prompt="The capital of France is", temperature=0, stop=".")
try:
    client.chat.completions.create(**asked, modalities=["audio"])
except openai.BadRequestError as error:
    refused = error.param
print(json.dumps({
    "chat": [
        whole.message.content,
        "".join(one.token for one in whole.logprobs.content),
        "".join(chunk.choices[0].delta.content for chunk in chunks[:-1]),
        gathered,
    ],
    "prompt_tokens": chunks[-1].usage.prompt_tokens,
    "text": client.completions.create(**text).choices[0].text,
    "streamed": "".join(
        chunk.choices[0].text
        for chunk in openai.OpenAI(base_url=sys.argv[1], api_key="secret").completions.create(
            **text, stream=True
        )
    ),
    "refused": refused,
}))
"""
QUIZ = [
    {
        "question": "The capital of France is",
        "choices": ["Rome", "Paris", "a kind of fish"],
        "label": 1,
    },
    {"question": "Two plus two equals", "choices": ["four", "nine", "Tuesday"], "label": 0},
    {"question": "Ice is frozen", "choices": ["iron", "crème brûlée", "water"], "label": 2},
]


@pytest.fixture(scope="module")
def url(for_cpu, smollm2):
    artifact = for_cpu(smollm2, "--batch", 4, "--context", 512, "--dtype", "f32")
    with serving(artifact, "--model-name", "smol", DIECAST_API_KEY="secret") as server:
        yield f"http://127.0.0.1:{server.port}/v1"


@pytest.fixture(scope="module")
def oracle(smollm2):
    return load(smollm2, torch.float32), transformers.AutoTokenizer.from_pretrained(smollm2)


def offline(**variables):
    return os.environ | {"HF_HUB_OFFLINE": "1", "no_proxy": "127.0.0.1"} | variables


def test_openai(url, oracle):
    model, tokenizer = oracle
    ids = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    whole = model.generate(torch.tensor([ids]), max_new_tokens=16, do_sample=False)[0]
    expected = tokenizer.decode(whole[len(ids) :], skip_special_tokens=True)
    result = run(python_with("clients"), "-c", OPENAI, url, json.dumps(QUESTION), env=offline())
    assert json.loads(result.stdout) == {
        "chat": [expected] * 4,
        "prompt_tokens": len(ids),
        "text": " Paris",
        "streamed": " Paris",
        "refused": "modalities",
    }


def test_lm_eval(url, oracle, smollm2, tmp_path):
    data = tmp_path / "quiz.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in QUIZ))
    source = {"dataset_path": "json", "dataset_kwargs": {"data_files": {"test": str(data)}}}
    source |= {"test_split": "test", "doc_to_text": "question"}
    tasks = {
        "pick": {"output_type": "multiple_choice", "doc_to_choice": "choices"}
        | {"doc_to_target": "label", "metric_list": [{"metric": "acc"}]},
        "write": {"output_type": "generate_until", "doc_to_target": "{{choices[label]}}"}
        | {"generation_kwargs": {"until": ["."], "max_gen_toks": 8}}
        | {"metric_list": [{"metric": "exact_match"}]},
    }
    for name, task in tasks.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"task": name} | source | task))
    arguments = f"model=smol,base_url={url}/completions,tokenizer={smollm2},max_length=512"
    run(
        *(python_with("clients"), "-m", "lm_eval", "--model", "local-completions"),
        *("--model_args", arguments, "--batch_size", 4, "--tasks", "pick,write"),
        *("--include_path", tmp_path, "--output_path", tmp_path / "out", "--log_samples"),
        env=offline(OPENAI_API_KEY="secret", HF_HOME=str(tmp_path / "hub")),
    )

    def samples(task):
        (path,) = tmp_path.glob(f"out/*/samples_{task}_*.jsonl")
        return [json.loads(line)["filtered_resps"] for line in path.read_text().splitlines()]

    model, tokenizer = oracle
    for row, answers in zip(QUIZ, samples("pick"), strict=True):
        start = len(tokenizer.encode(row["question"]))
        for choice, (found, is_greedy) in zip(row["choices"], answers, strict=True):
            ids = torch.tensor(tokenizer.encode(f"{row['question']} {choice}"))
            with torch.no_grad():
                rows = model(ids[None]).logits[0, start - 1 : -1].log_softmax(-1)
            assert float(found) == pytest.approx(
                rows.gather(1, ids[start:, None]).sum().item(), abs=2e-3
            )
            assert str(is_greedy) == str(rows.argmax(-1).equal(ids[start:]))
    assert samples("write")[0] == [" Paris"]
