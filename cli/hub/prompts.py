"""A prompt as tokens, and its continuation as text."""

from typing import Any

from channel import Channel, Refusal
from transformers import AutoTokenizer


def encode(tokenizer: Any, prompt: str, is_raw: bool) -> list[int]:
    try:
        prompt.encode()
    except UnicodeError as error:
        raise Refusal("the prompt is not UTF-8") from error
    if is_raw or not tokenizer.chat_template:
        return list(tokenizer.encode(prompt))
    turns = [{"role": "user", "content": prompt}]
    encoded = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_dict=True)
    return list(encoded["input_ids"])


def converse(channel: Channel, model: str, prompt: str, is_raw: bool) -> None:
    """Answers with the prompt's tokens, each new token with the text that it completes, and an
    empty request with the text that is left."""
    tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    channel.answer(",".join(map(str, encode(tokenizer, prompt, is_raw))))

    tokens: list[int] = []
    shown = 0
    for request in channel.requests():
        tokens += [int(request)] if request else []
        # A token's text depends on its neighbours. Cleaning up would change what has been shown.
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        # The next token may finish a character that this one has begun.
        settled = text.rstrip("\N{REPLACEMENT CHARACTER}") if request else text
        channel.answer(settled[shown:])
        shown = max(shown, len(settled))
