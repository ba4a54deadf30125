from random import Random

import pytest

from inferbus.errors import ConfigError, InvalidRequest
from inferbus.payload import exact
from inferbus.step.expressions import prune
from inferbus.step.templates import Template

REQUEST = exact.loads(
    b'{"text": "hi", "price": 1.50, "items": [{"n": 1}, {"n": null}], "ok": true, "to": {"\xc3\xa9": "<"}}'
)


def template(text):
    return Template(text, "prompt.user", ["request", "key"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{{ request.price }} {{ request.ok }} {{ request.items[1].n }}", "1.50 true null"),
        ("{{ request.to }} {{ request['to'] | tojson }}", '{"é":"<"} {"é":"<"}'),
        ("{% for each in request.items %}\r\n{{ loop.index }}={{ each.n }}\r\n{% endfor %}", "1=1\n2=null\n"),
        ("{% for k, v in request.to.items() %}{{ k }}{{ v }}{% endfor %} {{ request.text.upper() }}", "é< HI"),
        ("{{ request.items | map(attribute='n') | first }} {{ request.note | default('-') }}", "1 -"),
        ("{% set r = request %}{{ r.text }} {{ request.get('note', 'x') }} {{ request.text[:1] }}", "hi x h"),
    ],
)
def test_values_are_written_as_the_event_has_them_even_from_only_the_parts_that_are_read(text, expected):
    made = template(text)
    assert made.render({"request": REQUEST}) == made.render(prune({"request": REQUEST}, made.paths)) == expected


def test_any_text_stays_text():
    dice, made = Random(1), template("<{{ request.text }}>")
    pieces = "{{", "}}", "{%", "%}", "{#", "7*7", "request", " ", "\r\n", '"', "\\", "&", "é", "\0", "${HOME}"
    for _ in range(500):
        text = "".join(dice.choices(pieces, k=8))
        assert made.render({"request": {"text": text}}) == f"<{text}>"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{{ request.txt }}", "`request` has no field `txt`; did you mean `text`?"),
        ("{{ request.keys }}", "`request` has no field `keys`"),
        ("{{ request.text.title }}", "`request.text` is a string, which has no field `title`"),
        ("{{ request.a.b | truncate(9) }}", "has no field `a`"),
        ("{{ [request.a] }}", "has no field `a`"),
        ("{{ 'x' ~ [request.a] }}", "has no field `a`"),
        ("{{ request.a | tojson }}", "has no field `a`"),
        ("{% if request.a %}x{% endif %}", "has no field `a`"),
        ("{% for each in request.items %}{{ each.m }}{% endfor %}", "an object has no field `m`"),
        ("{{ request.text + 1 }}", "TypeError; `request.text` is a string"),
        ("{{ request.items.append(1) }}", "the sandbox forbids"),
        ("{{ request.text.__class__ }}", "has no field"),
        ("{% for n in range(20000) %}{{ request.text * 1000 }}{% endfor %}", "gives over 16,777,216 characters"),
    ],
)
def test_what_cannot_be_rendered_is_an_error_that_names_it(text, words):
    with pytest.raises(InvalidRequest) as raised:
        template(text).render({"request": REQUEST})
    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\n{{ request.text", "line 2"),
        ("{{ text }}", "write request.text"),
        ("{{ request | shout }}", "No filter named 'shout'"),
        ("{% include 'other' %}", "cannot include"),
    ],
)
def test_a_wrong_template_is_refused_at_start(text, words):
    with pytest.raises(ConfigError, match=words):
        template(text)
