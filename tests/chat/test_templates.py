"""Templates that mislead, run away or try to leave the sandbox."""

import datetime

import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from tests.support.corpora import write
from transforms.chat import sandbox
from transforms.chat.messages import BadChat

from .cases import USUAL, answer, chat, user
from .running import encode

PROMPT = "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"


def writing(content="it.content", chosen="messages"):
    return (
        f"{{% for it in {chosen} %}}<|im_start|>{{{{ it.role }}}}\n{{{{ {content} }}}}<|im_end|>{{% endfor %}}{PROMPT}"
    )


def render(source, **variables):
    return sandbox.Template(source, datetime.datetime(2025, 1, 1)).render(variables).text


@pytest.mark.parametrize(
    "content", ["it.content | length if 'THEIRS' in it.content else it.content", "it.content[:20]"]
)
def test_turns_that_cannot_be_followed_are_not_guessed(smol, tmp_path, content):
    template = write(tmp_path / "a.jinja", writing(content))
    (found,) = encode(smol, [USUAL["several turns"]], template=template)
    assert "the assistant's turns cannot be found for certain" in found.problem


def test_messages_may_repeat_the_marks_the_header_and_one_another(smol):
    texts = ["Zq7Xj0aZq7Xj0b Kv4Yp0n", "assistant\nYes", "assistant\nYes", "Zq7Xjwwwww1a <|im_end|>"]
    messages = [(answer if place % 2 else user)(text=text) for place, text in enumerate(texts)]
    (found,) = encode(smol, [chat(*messages)])
    assert found.trained == [f"{text}<|im_end|>" for text in texts[1::2]]


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(60) }}",
        "{% set it = namespace(a='a') %}{% for n in range(99) %}{% set it.a = it.a + it.a %}{% endfor %}",
        "{% set it = namespace(a=[1]) %}{% for n in range(99) %}{% set it.a = it.a + it.a %}{% endfor %}",
        "{% for n in range(99999) %}{{ 'a' * 50000 }}{% endfor %}",
        "{% filter length %}{% for n in range(9999) %}" + "a" * 500 + "{% endfor %}{% endfilter %}",
        "{% generation %}{% for n in range(9999) %}{{ 'a' * 50000 }}{% endfor %}{% endgeneration %}",
        "{{ 'a' * 10**12 }}",
        "{{ 9 ** (9 ** 9) }}",
    ],
)
def test_a_template_that_does_not_end_is_stopped(monkeypatch, source):
    monkeypatch.setattr(sandbox, "MAX_STEPS", 20_000)
    monkeypatch.setattr(sandbox, "MAX_CHARACTERS", 1 << 20)
    with pytest.raises(BadChat, match="the template was stopped after 20,000 steps"):
        render(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.append(1) }}",
        "{{ messages[0].update(a=1) }}",
        "{{ messages[0].pop('role') }}",
        "{{ ''.__class__.__mro__ }}",
        "{{ namespace().__class__.__mro__ }}",
        "{{ namespace().__dict__.items() }}",
        "{{ namespace(strip=messages.append).strip(1) }}",
        "{{ raise_exception.__globals__.json }}",
        "{{ dict.__call__.__globals__.json }}",
        "{{ '{0.__class__.__mro__}'.format('') }}",
        "{% for it in messages %}{{ loop._iterable.a }}{% endfor %}",
    ],
)
def test_the_sandbox_s_shortcuts_open_nothing(source):
    with pytest.raises(BadChat, match="SecurityError"):
        render(source, messages=[user()])


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages | tojson }}{{ messages[0] | tojson(indent=2, sort_keys=true) }}{{ 1e-7 | tojson }}{{ 1.0 }}",
        "  {% for it in messages %}\n  {% if loop.index0 %}{% break %}{% endif %}\n{{ it }}\n  {% endfor %}\n",
        "{{ messages[0].items() | list }}{{ messages[0].missing }}{{ messages[0].get('a', none) }}{{ documents }}",
        "{% for it in messages | reverse %}{{ loop.length }}{{ loop.revindex }}{{ loop.cycle(1, 2) }}{% endfor %}",
        "{% set it = namespace({'a': 1}, b=2) %}{% set it.a = it.b * 3 %}{{ it.a }}{{ it.c is defined }}{{ it }}",
        "{{ dict(a=1) }}{{ ' a b '.split(maxsplit=1) }}{{ ' a '.strip().startswith(('a', 'b')) }}{{ 2 ** 3 * 'a' }}",
        "{% set it = namespace(split=messages[0].get, first=1) %}{{ it.split('role').upper() }}{{ it.first }}",
        "{{ messages[0].role.strip(messages[1].role.lstrip('a')).split('e', 1) }}{{ (1 | string | safe).lower() }}",
        "{% for it in [[1, [2]], 3] recursive %}{{ loop(it) if it is iterable else it }}{% endfor %}",
    ],
)
def test_it_renders_as_transformers_does(source):
    messages = [user(text="<é> & 'a'"), answer()]
    (expected,), _ = render_jinja_template([messages], chat_template=source)
    assert render(source, messages=messages, documents=None) == expected
