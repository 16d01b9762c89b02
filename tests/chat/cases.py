"""Chats in which each text says whose it is, so that a mask can be judged without knowing the template."""

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "get_weather",
            "description": "Tells the weather, in °C.",
            "parameters": {
                "type": "object",
                "properties": {"town": {"type": "string", "description": "Where."}},
                "required": ["town"],
            },
        },
    }
]


def system(text="THEIRS rules apply."):
    return {"role": "system", "content": text}


def user(number=1, text="THEIRS question {}, café?"):
    return {"role": "user", "content": text.format(number)}


def answer(number=1, text="OURS answer {}, 東京.", **more):
    return {"role": "assistant", "content": text.format(number), **more}


def call(*numbers, content="", **more):
    calls = [
        {
            "id": f"call0000{n}",
            "type": "function",
            "function": {"name": "get_weather", "arguments": {"town": f"OURS{n}"}},
        }
        for n in numbers
    ]
    return {"role": "assistant", "content": content, "tool_calls": calls, **more}


def result(number=1):
    return {
        "role": "tool",
        "name": "get_weather",
        "tool_call_id": f"call0000{number}",
        "content": f"THEIRS sun {number}",
    }


def in_parts(message, count=1):
    return message | {"content": [{"type": "text", "text": f"{message['content']} {n}"} for n in range(count)]}


def with_tools(*messages):
    return {"messages": list(messages), "tools": TOOLS}


def chat(*messages, **variables):
    return {"messages": list(messages)} | ({"chat_template_kwargs": variables} if variables else {})


THOUGHT = {"reasoning_content": "OURS thought."}
INLINE = "<think>\nOURS thought {0}.\n</think>\n\nOURS answer {0}."

USUAL = {
    "one turn": chat(user(), answer()),
    "several turns": chat(user(1), answer(1), user(2), answer(2), user(3), answer(3)),
    "system prompt": chat(system(), user(1), answer(1), user(2), answer(2)),
    "reasoning": chat(user(1), answer(1, **THOUGHT), user(2), answer(2, **THOUGHT)),
    "reasoning in the content": chat(user(1), answer(1, INLINE), user(2), answer(2, INLINE)),
    "thinking off": chat(user(1), answer(1), user(2), answer(2), enable_thinking=False),
    "thinking on": chat(user(1), answer(1), user(2), answer(2, **THOUGHT), enable_thinking=True),
    "tool call": with_tools(system(), user(), call(1), result(1), answer()),
    "call at the end": with_tools(user(), call(1, **THOUGHT)),
    "two rounds of calls": with_tools(
        user(1), call(1), result(1), call(2, content="OURS aside."), result(2), answer(1), user(2), answer(2)
    ),
    "outer white space": chat(
        user(1, "\n THEIRS {} \n"), answer(1, "\n\n OURS {} \n"), user(2, "THEIRS {}\n"), answer(2, " <b>OURS {}</b>\n")
    ),
}

UNUSUAL = {
    "two answers in a row": chat(user(1), answer(1), answer(2), user(2), answer(3)),
    "two questions in a row": chat(user(1), user(2), answer(1)),
    "assistant first": chat(answer(1), user(1), answer(2)),
    "assistant after the system prompt": chat(system(), answer(1), user(1), answer(2)),
    "question at the end": chat(user(1), answer(1), user(2)),
    "system prompt in the middle": chat(user(1), answer(1), system(), user(2), answer(2)),
    "parallel results": with_tools(user(), call(1, 2), result(1), result(2), answer()),
    "an object as a result": with_tools(user(), call(1), result(1) | {"content": {"sky": "THEIRS sun"}}, answer()),
    "one part": chat(in_parts(user(1)), in_parts(answer(1)), in_parts(user(2)), in_parts(answer(2))),
    "several parts": chat(in_parts(user(1), 2), in_parts(answer(1), 2), in_parts(user(2), 2), in_parts(answer(2), 2)),
    "empty question": chat(user(1, ""), answer(1), user(2, ""), answer(2)),
    "empty system prompt": chat(system(""), user(1), answer(1)),
    "result as a question": chat(
        user(1), answer(1, **THOUGHT), user(2, "<tool_response>\nTHEIRS {}\n</tool_response>"), answer(2, **THOUGHT)
    ),
}
