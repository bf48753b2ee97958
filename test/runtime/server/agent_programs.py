"""Programs as users of the clients write them: agent_programs.py NAME URL prints what NAME found.

They run in an environment of their own, so the tests do not import this.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import anthropic
import openai
from pydantic import BaseModel, Field

NAME, URL = sys.argv[1:]
MODEL = {"model": "smol"}
GREEDY = MODEL | {"temperature": 0}
QUESTION = {"role": "user", "content": "What is the weather in Oslo?"}
SENTENCE = "Extract the person as JSON: Maria is 34 years old and works as a nurse."
RESULT = "It is 17 degrees and raining."
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the weather in a city."}
STRICT = {"api_key": "secret", "max_retries": 0, "_strict_response_validation": True}


class Person(BaseModel):
    """A person that the text tells of."""

    name: str = Field(max_length=40)
    age: int = Field(ge=0, le=150)
    job: Literal["nurse", "pilot", "baker", "judge"]


def chat() -> dict:
    client = openai.OpenAI(base_url=URL + "/v1", **STRICT).chat.completions
    tools = [{"type": "function", "function": WEATHER | {"parameters": PARAMETERS}}]
    asked = GREEDY | {"tools": tools, "max_tokens": 60}
    message = client.create(**asked, messages=[QUESTION]).choices[0].message
    with client.stream(**asked, messages=[QUESTION]) as stream:
        streamed = stream.get_final_completion().choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": RESULT}
    answer = client.create(**asked, messages=[QUESTION, message, result])
    question = [{"role": "user", "content": SENTENCE}]
    parsed = client.parse(**GREEDY, messages=question, response_format=Person)
    functions = [one.tool_calls[0].function for one in (message, streamed)]
    return {
        "calls": [[function.name, json.loads(function.arguments)] for function in functions],
        "answer": answer.choices[0].message.content,
        "person": parsed.choices[0].message.parsed.model_dump(),
    }


def responses() -> dict:
    client = openai.OpenAI(base_url=URL + "/v1", **STRICT).responses
    tools = [{"type": "function", "parameters": PARAMETERS, **WEATHER}]
    asked = GREEDY | {"tools": tools, "max_output_tokens": 60}
    output = client.create(**asked, input=[QUESTION]).output
    with client.stream(**asked, input=[QUESTION]) as stream:
        streamed = stream.get_final_response().output
    result = {"type": "function_call_output", "call_id": output[-1].call_id, "output": RESULT}
    with client.stream(**asked, input=[QUESTION, *output, result]) as stream:
        answer = stream.get_final_response().output_text
    parsed = client.parse(**GREEDY, input=SENTENCE, text_format=Person)
    return {
        "calls": [[one[-1].name, json.loads(one[-1].arguments)] for one in (output, streamed)],
        "answer": answer,
        "person": parsed.output_parsed.model_dump(),
    }


def messages() -> dict:
    client = anthropic.Anthropic(base_url=URL, **STRICT).messages
    tools = [WEATHER | {"input_schema": PARAMETERS}]
    greedy = MODEL | {"max_tokens": 60, "extra_body": {"temperature": 0}}
    message = client.create(**greedy, tools=tools, messages=[QUESTION])
    counted = client.count_tokens(**MODEL, tools=tools, messages=[QUESTION]).input_tokens
    assert counted == message.usage.input_tokens + message.usage.cache_read_input_tokens
    with client.stream(**greedy, tools=tools, messages=[QUESTION]) as stream:
        streamed = stream.get_final_message()
    result = {"type": "tool_result", "tool_use_id": message.content[-1].id, "content": RESULT}
    turns = [QUESTION, {"role": "assistant", "content": message.content}]
    turns.append({"role": "user", "content": [result]})
    with client.stream(**greedy, tools=tools, messages=turns) as stream:
        answer = "".join(stream.text_stream)
    question = [{"role": "user", "content": SENTENCE}]
    parsed = client.parse(**greedy, messages=question, output_format=Person)
    return {
        "calls": [[one.content[-1].name, one.content[-1].input] for one in (message, streamed)],
        "answer": answer,
        "person": parsed.parsed_output.model_dump(),
    }


def langchain() -> dict:
    from langchain.agents import create_agent
    from langchain_core.exceptions import ContextOverflowError
    from langchain_openai import ChatOpenAI

    calls = []

    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        calls.append(["get_weather", {"city": city}])
        return RESULT

    model = ChatOpenAI(**GREEDY, base_url=URL + "/v1", api_key="secret", max_tokens=60)
    state = create_agent(model, [get_weather]).invoke(
        {"messages": [QUESTION]}, {"recursion_limit": 6}
    )
    people = {
        method: model.with_structured_output(Person, method=method)
        .invoke(SENTENCE + " The keys are name, age and job.")
        .model_dump()
        for method in ("json_schema", "function_calling", "json_mode")
    }
    found = {"calls": calls, "answer": state["messages"][-1].content, "people": people}
    try:
        model.invoke("word " * 2000)
    except ContextOverflowError:
        found["overflows"] = True
    return found


def extractions() -> list:
    """The client refuses an answer that is cut short or that Person does not validate."""
    client = openai.OpenAI(base_url=URL + "/v1", **STRICT).chat.completions
    names = ["Ada", "Bruno", "Chen", "Dagny", "Émile", "Fatima", "Gus", "Hana", "Ivo", "Jo"]
    jobs = ["nurse", "pilot", "baker", "judge"]

    def extract(index: int) -> list:
        meant = {"name": names[index % 10], "age": 18 + index // 2, "job": jobs[index % 4]}
        text = "Extract the person as JSON: {name} is {age} years old and works as a {job}."
        question = [{"role": "user", "content": text.format(**meant)}]
        sampled = {"temperature": 1, "seed": index, "max_tokens": 300}
        answer = client.parse(**MODEL, **sampled, messages=question, response_format=Person)
        return [meant, answer.choices[0].message.parsed.model_dump()]

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(extract, range(100)))


print(json.dumps(globals()[NAME]()))
