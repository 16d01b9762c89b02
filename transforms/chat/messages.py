"""A chat as templates take it, whichever layout it came in."""

from typing import Any, NamedTuple

from ..data.problems import Problem
from ..errors import Advice

Message = dict[str, Any]

ASSISTANT, USER = "assistant", "user"
SYSTEM_ROLES, TOOL_ROLES = ("system", "developer"), ("tool", "ipython")
ROLES = (*SYSTEM_ROLES, USER, ASSISTANT, *TOOL_ROLES)
#: In the order in which `transformers` looks for a message's reasoning.
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class Chat(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None
    variables: dict[str, Any]
    #: The places of the assistant's messages that are only context.
    untrained: frozenset[int] = frozenset()
    #: The record's fields that seem to belong to the chat, and are not in it.
    unread: tuple[str, ...] = ()


class BadChat(Exception):
    def __init__(self, kind: str, reason: str | None = None, advice: Advice | None = None) -> None:
        self.problem = Problem(kind, reason or kind, advice)
        super().__init__(self.problem.reason)


def function_of(call: dict[str, Any]) -> dict[str, Any]:
    """The part of a tool call, or of a tool, that has its name."""
    inner = call.get("function")
    return inner if isinstance(inner, dict) else call
