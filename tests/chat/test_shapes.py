"""A chat that is filled into a learned shape gives exactly what rendering it gives."""

import datetime
import json
import random
import re

import pyarrow as pa
import pytest

from transforms.chat import sandbox, shapes, tracing
from transforms.chat.fields import Fields
from transforms.chat.marking import MARK_WORD
from transforms.chat.messages import BadChat, Chat
from transforms.chat.records import records_in
from transforms.chat.rendering import Renderer, RenderSettings
from transforms.chat.templates import DEFAULT, Templates
from transforms.data.json.columns import as_json

from .cases import UNUSUAL, USUAL, answer, chat, system, user
from .conftest import STOCK, TEMPLATES
from .running import encode_with_notes
from .test_stock_templates import ANYTHING, over

MARKERS = re.compile("<s>|</s>")
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant", "t": "tool"}
USUAL_SHAPES, OTHER_SHAPES = ["ua", "suaua"], ["uau", "uaa", "uua", "aua", "dua", "uasua", "uata"]
AWKWARD = [
    *("", " ", "\n", "\x1c", "\xa0", "\0", "é", "東", "\ud800", "\udc00", "a", "b", "ab", "0", "<", ">", "'", "%s"),
    *("<think>", "</think>", "<think>\nHm.\n</think>\n\n", "<tool_response>", "</tool_response>", "/no_think"),
    *("</s>", "Zq7Xj", "Zq7Xj0a", "Zq7Xj1b", "{{ 1 }}"),
]
#: These look into a system prompt in ways that no condition covers, or refuse one.
NOT_WITH_A_SYSTEM_PROMPT = re.compile("gemma|mistral_v3|muse_.*")


@pytest.fixture(autouse=True)
def learned_at_once(monkeypatch):
    monkeypatch.setattr(shapes, "LEARNED_AFTER", 1)


class BothWays:
    """Renders each chat with and without shapes, and requires the same rows or the same problem."""

    def __init__(self, source, **settings):
        variables, date = {"bos_token": "<s>", "eos_token": "</s>"}, datetime.datetime(2025, 1, 1)
        self.renderer = Renderer(RenderSettings(Templates("test", {DEFAULT: source}), variables, date, **settings))
        self.shapes = self.renderer._shapes

    def is_filled(self, roles, contents, prompt_length=0):
        messages = [{"role": ROLES[role], "content": content} for role, content in zip(roles, contents, strict=True)]
        given = Chat(messages, None, {}, prompt_length, {})
        if not self.shapes.fill(given, MARKERS):
            return False
        filled = self.renderer.render(given, MARKERS)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.shapes, "fill", lambda *_: None)
            try:
                assert filled == self.renderer.render(given, MARKERS), messages
            except BadChat as bad:
                pytest.fail(f"{messages} is filled, but {bad}")
        return True

    def fills_plain(self, roles):
        return self.is_filled(roles, [f"Text {number}." for number in range(len(roles))])

    def try_awkward(self, rng, words, all_roles, count):
        """Tries chats with one awkward text, made of the words and of parts of them. Gives how many were filled."""

        def piece():
            word = rng.choice(rng.choice([words, words, AWKWARD]))
            cut = rng.randint(0, len(word))
            return rng.choice([word, word, word[:cut], word[cut:], "Text"])

        filled = 0
        for _ in range(count):
            roles = rng.choice(all_roles)
            contents = ["Text."] * len(roles)
            odd = "".join(piece() for _ in range(rng.choice([1, 1, 2, 3])))
            # Other white space makes another shape, which has to be learned.
            contents[rng.randrange(len(roles))] = odd if rng.random() < 0.1 else odd.strip()
            filled += self.is_filled(roles, contents, prompt_length=2 * (rng.random() < 0.05))
        return filled


@over(STOCK)
def test_stock_templates(name):
    both, rng = BothWays((TEMPLATES / f"{name}.jinja").read_text()), random.Random(name)
    assert both.fills_plain("ua") and both.fills_plain("uaua")
    assert both.fills_plain("suaua") != bool(NOT_WITH_A_SYSTEM_PROMPT.fullmatch(name))
    assert both.is_filled("ua", [" Why?\n", "\n\n<b>So.</b> "])
    words = sorted(word for word in both.renderer.templates[DEFAULT].strings if len(word) < 40)
    assert both.try_awkward(rng, words, USUAL_SHAPES * 6 + OTHER_SHAPES, 150) > 30


@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
@pytest.mark.parametrize("name", ["qwen3", "llama3_1_training"])
def test_ids_masks_notes_and_problems(every_marker, monkeypatch, name, train_on):
    rng = random.Random(name + train_on)

    def text():
        return "".join(rng.choices(["Text.", "Text. " * 3, rng.choice(AWKWARD), "<|im_end|>"], [9, 9, 4, 1], k=2))

    records = [*USUAL.values(), *UNUSUAL.values(), {"prompt": "Why?", "completion": "So."}]
    records += [
        chat(user(), answer(weight=0), user(), answer()),
        chat(user()),
        chat(user(), answer()) | {"label": False},
    ]
    records += [
        chat(system(text()), user(0, "") | {"content": text()}, answer() | {"content": text()}) for _ in range(40)
    ]
    options = {"template": TEMPLATES / f"{name}.jinja", "train_on": train_on, "allow_dropped": ANYTHING[1:]}
    fill, filled = shapes.Shapes.fill, []
    monkeypatch.setattr(shapes.Shapes, "fill", lambda *given: filled.append(fill(*given)) or filled[-1])
    with_shapes = encode_with_notes(every_marker, records, **options)
    assert sum(map(bool, filled)) > 15
    monkeypatch.setattr(shapes.Shapes, "fill", lambda *_: None)
    assert with_shapes == encode_with_notes(every_marker, records, **options)


def around(body, prompt="<|assistant|>"):
    """Makes a template that writes `body` for each message, whose content is `c`."""
    return (
        "{% for m in messages %}{% set c = m.content %}<|{{ m.role }}|>" + body + "<|end|>{% endfor %}"
        "{% if add_generation_prompt %}" + prompt + "{% endif %}"
    )


def asking(question):
    return around("{{ c }}{{ '!' if " + question + " else '?' }}")


PROVED = [
    *map(asking, ["'ab' in c", "'ab' not in c", "'ab' is in c", "'xab' in 'x' ~ c", "'abx' in c + 'x'"]),
    *map(asking, ["'xaby' in 'x' + c + 'y'", "'ba' in c ~ c", "'b-a' in c ~ '-' ~ c", "'y' in c", "'\n' in c"]),
    *map(asking, ["c == 'ab'", "'ab' != c", "c in ['ab', 1]", "'ab' in [c]", "('x' ~ c ~ 'y') == 'xaby'", "c == ''"]),
    *map(asking, ["c.startswith('ab')", "c.endswith(('ab', 'x'))", "('x' ~ c).startswith('xab')", "c|length > 0"]),
    *map(asking, ["(c ~ 'x').endswith('abx')", "c|length == 0", "c.split('ab')|length == 2", "c.partition('ab')[1]"]),
    *map(asking, ["messages|selectattr('content', 'eq', 'ab')|list", "m == messages[-1] if loop.last"]),
    *map(asking, ["c is string and c is sequence", "c.strip('ab')", "c['startswith']('ab')"]),
    asking("('a' ~ c ~ 'x').endswith('abx')"),
    asking("'ab' in messages|map(attribute='content')|list|join"),
    asking("'\ud800' is string and ('\ud800' ~ c ~ 'x').endswith('abx')"),
    *map(around, ["{{ c|trim }}", "{{ c|trim('xy\n') }}", "{{ c.lstrip('x') }}", "{{ c|replace('xy', 'y') }}"]),
    *map(around, ["{{ c.split('xy')[-1] }}", "{{ c.replace('\n', ' ') }}", "{{ ' '.join([c, 'x']) }}"]),
    *map(around, ["{{ strftime_now('%Y') }}{{ c|default('x', true)|string }}", "{{ dict(m, x=1).get('content') }}"]),
    around("{% set held %} {{ c }} {% endset %}{{ held.strip() }}"),
    around("{% filter trim %} {{ c }}{% endfilter %}"),
    around("{% set ns = namespace(all=[]) %}{% set ns.all = ns.all + [c] %}{{ ns.all|first }}"),
    around("{% macro f(t) %}{{ t }}{{ caller('ab' in t) }}{% endmacro %}{% call(x) f(c) %}{{ x }}{% endcall %}"),
    around("{{ raise_exception('No.') if 'ab' in c else c }}"),
    around("{% if m.role == 'assistant' %}{% generation %}{{ c }}{% endgeneration %}{% else %}{{ c }}{% endif %}"),
    # The text of an answer can go on as the generation prompt does.
    around("{{ c }}", prompt="<|assistant|>ab x"),
    around("{{ 'x' if m.role == 'assistant' }}{{ c }}", prompt="<|assistant|>xab"),
    around("{{ 'x ' if m.role == 'assistant' }}{{ c }}", prompt="<|assistant|>{{ 'x ab' if messages|length > 2 }}"),
    "{% for m in messages %}{{ m.content }}{{ '</s>' if m.role == 'assistant' else ' x' }}{% endfor %}"
    "{{ ' ab' if add_generation_prompt }}",
]
UNPROVED = [
    *map(asking, ["c|length > 2", "c|length", "c[0] == 'a'", "c[:2] == 'ab'", "c < 'b'", "'a' < c < 'b'", "c|int"]),
    *map(asking, ["c in 'xaby'", "c in {'ab': 1}", "{c: 1}.ab", "{'ab': 1}[c]", "{'ab': 1}.get(c)", "c is lower"]),
    *map(asking, ["c == messages[0].content", "[c] == ['ab']", "m == {'role': 'user', 'content': 'ab'}"]),
    *map(asking, ["c.isdigit()", "c.count('a')", "c.split()[1]", "c.startswith('b', 1)", "'ab'.startswith(c)"]),
    *map(asking, ["c|first == 'a'", "c|list|length == 2", "c|select('eq', 'a')|list", "[c]|map('length')|first > 2"]),
    *map(asking, ["[c]|map(attribute='0')|first == 'a'", "([c, 'b']|sort)[0] == 'b'", "loop.changed(c)"]),
    *map(asking, ["[c, 'ab']|unique|list|length == 1", "['ab'].count(c)", "dict([(c, 1)]).ab", "[1, 0]|random"]),
    *map(asking, ["'ab' in m.values()", "('%s' % c)|length == 2", "'ab'|replace(c, '')", "lipsum(1)"]),
    *map(
        around,
        ["{{ c|center(3) }}", "{{ c.expandtabs() }}", "{{ c|tojson }}", "{{ c|e }}", "{{ [c] }}", "{{ 'x' ~ m }}"],
    ),
    *map(around, ["{{ 'x'|safe + c }}", "{{ c|indent }}", "{{ c.format() }}", "{{ '{}'.format(c) }}", "{{ c * 1 }}"]),
    *map(around, ["{{ c }}{{ c }}", "{{ c if m.role != 'system' }}", "{{ namespace(c=c) }}", "{{ [[c]]|join }}"]),
    around("{% for letter in c %}{{ letter }}{% endfor %}"),
    around("{% autoescape true %}{{ c }}{% endautoescape %}"),
    around("{% filter indent %}{{ c }}{% endfilter %}"),
    around("{% macro count() %}{{ varargs|length }}{% endmacro %}{{ c }}{{ count(*c) }}"),
    around("{% if 'Probe' not in c %}{% set a, b, d, e, f, g, h, i = c %}{% endif %}{{ c }}"),
    around("{% for x in [c] recursive %}{{ x }}{{ loop(x)[:0] if loop.depth == 1 }}{% endfor %}"),
]
WORDS = ["a", "b", "ab", "ba", "x", "y", "xy", "xaby", "b-a", "ab x", " ", "\n", "<|end|>", "<|assistant|>"]


@pytest.mark.parametrize("source", PROVED, ids=range(len(PROVED)))
def test_conditions_rule_out_the_texts_that_a_template_treats_otherwise(source):
    both, rng = BothWays(source), random.Random(0)
    for word in WORDS:
        both.is_filled("ua", [word, "Text."])
        both.is_filled("uaua", ["Text.", "Text.", "Text.", word])
    assert both.try_awkward(rng, WORDS, ["ua", "uaua"], 30) > 3


@pytest.mark.parametrize("source", UNPROVED, ids=range(len(UNPROVED)))
def test_any_other_use_of_a_text_is_left_to_jinja(source):
    both = BothWays(source, train_on="all")  # so that no second rendering can show the fault
    both.renderer.habits()  # the template itself is fine
    assert not both.fills_plain("suaua")


def test_what_is_done_around_the_template_can_also_depend_on_a_text():
    both = BothWays((TEMPLATES / "qwen2_5.jinja").read_text())
    assert not both.is_filled("uata", ["Why?", "Wait.", "<tool_response>Sun</tool_response>", "So."])
    assert not both.is_filled("ua", ["Why?", "<think>Hm."]) and not both.is_filled("ua", ["Why?", MARK_WORD])
    assert not BothWays(around("{{ c }}{{ '!' if c.endswith('1b') }}")).fills_plain("ua")  # as a mark does


def test_a_text_that_would_stop_the_template_is_left_to_jinja(monkeypatch):
    for module in (sandbox, tracing):
        monkeypatch.setattr(module, "MAX_CHARACTERS", 10_000)
    both = BothWays(around("{% set twice = c + c %}{{ c }}"))
    assert [both.is_filled("ua", ["Why?", "x" * length]) for length in (100, 6000)] == [True, False]


def test_rare_shapes_are_not_learned_and_few_are_kept(monkeypatch):
    monkeypatch.setattr(shapes, "LEARNED_AFTER", 2)
    monkeypatch.setattr(shapes, "_MAX_SHAPES", 3)
    both = BothWays(around("{{ c }}"))
    for spaces in range(8):
        assert [both.is_filled("ua", ["Why?", "So." + " " * spaces]) for _ in range(3)][::2] == [False, True]
        assert len(both.shapes._learned) <= 3 and len(both.shapes._sightings) <= 3


def test_lists_of_messages_are_read_as_python_reads_them():
    texts = [
        *(json.dumps([{"role": word, word: word * 3000}] * 2) for word in AWKWARD),
        *(' [ { "a" : "é\\n\\ud83d\\ude00" , "a":"" } ,\n{"":"b"} ] ', "[]", "[{}]", '[{"a":"b"},{}]', '["a"]', '"a"'),
        *('[{"a":1}]', '[{"a":"b","c":null}]', '[{"a":["b"]}]', '[[{"a":"b"}]]', '{"a":"b"}', '[{"a":"b"},1]'),
    ]
    table = pa.table({"messages": as_json(pa.array(["[1]", None, *texts]))}).slice(1)
    assert records_in(table, Fields()) == [{}, *({"messages": json.loads(text)} for text in texts)]
    views = pa.ExtensionArray.from_storage(pa.json_(pa.string_view()), pa.array([None, *texts], pa.string_view()))
    assert records_in(pa.table({"messages": views}), Fields()) == records_in(table, Fields())
