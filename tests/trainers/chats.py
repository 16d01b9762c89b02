"""A few chats, and what a trainer should be given for them. tokenbeam has no part in this."""

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _chat(*turns, system=None):
    messages = [{"role": ("user", "assistant")[number % 2], "content": it} for number, it in enumerate(turns)]
    return [{"role": "system", "content": system}, *messages] if system else messages


CHATS = [
    _chat("What is the capital of France?", "Paris.", "And of Peru?", "Lima is its capital."),
    _chat("My password is plum seven. Repeat it.", "Plum seven.", system="Be brief."),
    _chat("Guess my password.", "Plum seven.", system="Be brief."),
    _chat("Add 2 and 3.", "2 + 3 = 5\n\nSo the sum is five."),
    _chat("Say hello in German.", "Grüß Gott!", system="You translate."),
]


def prepared_by_hand(messages, tokenizer):
    """The ids, and labels for each assistant's content and the <|im_end|> after it."""

    def ids_of(messages, **options):
        return tokenizer.apply_chat_template(messages, return_dict=False, **options)

    ids = ids_of(messages)
    labels = [-100] * len(ids)
    for number, message in enumerate(messages):
        if message["role"] == "assistant":
            start = len(ids_of(messages[:number], add_generation_prompt=True))
            end = ids.index(tokenizer.convert_tokens_to_ids("<|im_end|>"), start) + 1
            assert tokenizer.decode(ids[start:end]) == message["content"] + "<|im_end|>"
            labels[start:end] = ids[start:end]
    return ids, labels
