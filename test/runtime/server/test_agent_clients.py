"""The openai and anthropic clients, LangChain and GuideLLM, unchanged, with a pretrained model."""

import json
from pathlib import Path

import pytest

from runtime.server.harness import serving
from runtime.server.test_clients import offline
from support.extras import python_with
from tools.common.programs import run

pytestmark = [pytest.mark.long, pytest.mark.unsanitized]

CALL = ["get_weather", {"city": "Oslo"}]
MARIA = {"name": "Maria", "age": 34, "job": "nurse"}
# LangChain sends traces only if one of these asks for it.
UNTRACED = {
    f"{product}_{name}": "false"
    for product in ("LANGSMITH", "LANGCHAIN")
    for name in ("TRACING", "TRACING_V2")
}


@pytest.fixture(scope="module")
def model(hub_model):
    """The smaller models of this family seldom choose to call a tool."""
    return hub_model("HuggingFaceTB/SmolLM2-1.7B-Instruct")


@pytest.fixture(scope="module")
def url(for_cpu, model):
    artifact = for_cpu(model, "--batch", 8, "--context", 1024, "--quant", "int8")
    flags = ("--model-name", "smol", "--threads", 2)
    with serving(artifact, *flags, DIECAST_API_KEY="secret") as server:
        yield f"http://127.0.0.1:{server.port}"


def run_program(name: str, url: str):
    script = Path(__file__).with_name("agent_programs.py")
    return json.loads(run(python_with("agents"), script, name, url, env=offline(**UNTRACED)).stdout)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_a_round_trip_and_a_parsed_answer(url, api):
    found = run_program(api, url)
    print(found)
    assert (found["calls"], found["person"]) == ([CALL, CALL], MARIA)
    assert "17" in found["answer"]


def test_granite_completes_a_round_trip(for_cpu, hub_model):
    """Its template has a format of its own for tools."""
    folder = hub_model("ibm-granite/granite-3.1-1b-a400m-instruct")
    artifact = for_cpu(folder, "--context", 1024, "--quant", "int8")
    with serving(artifact, "--model-name", "smol", DIECAST_API_KEY="secret") as server:
        found = run_program("chat", f"http://127.0.0.1:{server.port}")
    print(found)
    assert found["calls"] == [CALL, CALL] and "17" in found["answer"]


def test_langchain(url):
    found = run_program("langchain", url)
    print(found)
    assert found["calls"] == [CALL] and "17" in found["answer"]
    assert found["people"] == dict.fromkeys(["json_schema", "function_calling", "json_mode"], MARIA)
    assert found["overflows"]


def test_every_extraction_parses(url):
    pairs = run_program("extractions", url)
    print(sum(meant == found for meant, found in pairs), "are also right")
    assert len(pairs) == 100


def test_guidellm(url, model, tmp_path):
    """It is given the tokenizer, which it would otherwise look for on the hub."""
    report = tmp_path / "report.json"
    run(
        *(python_with("agents").with_name("guidellm"), "run", "--disable-console"),
        *("--backend", f"kind=openai_http,target={url},api_key=secret"),
        *("--profile", "kind=concurrent,streams=4", "--constraint", "kind=max_requests,count=8"),
        *("--data", "kind=synthetic_text,prompt_tokens=32,output_tokens=8"),
        *("--tokenizer", f"kind=huggingface_auto,model={model}"),
        *("--output", f"kind=json,path={report}"),
        env=offline(HF_HOME=str(tmp_path / "hub")),
    )
    (benchmark,) = json.loads(report.read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert (requests["errored"], requests["incomplete"]) == ([], [])
    assert [request["output_tokens"] for request in requests["successful"]] == [8] * 8
