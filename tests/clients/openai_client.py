"""Uses `llamatty serve` through OpenAI's own client. The suite starts the server; `.ci/openai` runs both."""

import sys

import openai
from openai.types.chat import ChatCompletionMessageParam

URL, KEY = sys.argv[1:]
MESSAGES: list[ChatCompletionMessageParam] = [{"role": "user", "content": "Greet me."}]
THOUGHT, ANSWER = "Hmm", "Hello, dear 世界"


def connect(key: str) -> openai.OpenAI:
    direct = openai.DefaultHttpxClient(trust_env=False)
    # Strict validation holds every answer to the client's own types.
    return openai.OpenAI(base_url=URL, api_key=key, max_retries=0, http_client=direct, _strict_response_validation=True)


client = connect(KEY)
[model] = [listed.id for listed in client.models.list()]
assert client.models.retrieve(model).id == model

whole = client.chat.completions.create(model=model, messages=MESSAGES, seed=1, logprobs=True, top_logprobs=3)
[choice] = whole.choices
assert (choice.message.content, choice.finish_reason) == (ANSWER, "stop"), choice
assert choice.message.model_extra == {"reasoning_content": THOUGHT}
assert choice.logprobs and [len(entry.top_logprobs) for entry in choice.logprobs.content or []] == [3] * 4
assert whole.usage and whole.usage.completion_tokens == 4

*chunks, last = client.chat.completions.create(
    model=model, messages=MESSAGES, stream=True, stream_options={"include_usage": True}
)
assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
assert last.usage and last.usage.total_tokens == whole.usage.total_tokens

with client.chat.completions.stream(model=model, messages=MESSAGES, stop=[" 世"]) as stream:
    assert stream.get_final_completion().choices[0].message.content == "Hello, dear"

with client.chat.completions.stream(model=model, messages=MESSAGES, n=2, presence_penalty=1.5, store=True) as stream:
    assert [choice.message.content for choice in stream.get_final_completion().choices] == [ANSWER] * 2

continued = client.chat.completions.create(model=model, messages=[*MESSAGES, {"role": "assistant", "content": "Hello"}])
assert continued.choices[0].message.content == ", dear 世界"

text = client.completions.create(model=model, prompt="Say", max_tokens=2, logprobs=1).choices[0]
assert (text.text, text.finish_reason) == (f"<think>{THOUGHT}</think>Hello", "length")
# The client's type for these chunks has no room for the null `finish_reason` that OpenAI itself sends.
lenient = openai.OpenAI(base_url=URL, api_key=KEY, http_client=openai.DefaultHttpxClient(trust_env=False))
pieces = lenient.completions.create(model=model, prompt="Say", max_tokens=2, stream=True)
assert "".join(piece.choices[0].text for piece in pieces) == text.text

try:
    client.chat.completions.create(model=model, messages=MESSAGES, response_format={"type": "json_object"})
    sys.exit("a JSON response_format was accepted")
except openai.BadRequestError as error:
    assert error.param == "response_format"

try:
    client.chat.completions.create(model="smollm2-1.7b", messages=MESSAGES)
    sys.exit("another model's name was accepted")
except openai.NotFoundError as error:
    assert error.code == "model_not_found"

try:
    connect("wrong").models.list()
    sys.exit("a wrong key was accepted")
except openai.AuthenticationError as error:
    assert error.code == "invalid_api_key"
