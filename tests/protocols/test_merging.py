"""Batching never changes an answer."""

import json
from math import nan

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.config import ModelSettings
from inferbus.errors import InvalidRequest
from inferbus.protocols import make_protocol
from inferbus.protocols.base import Reply, Unsplittable
from inferbus.protocols.sharing import WITNESSES, Sharing
from inferbus.protocols.v2.codec import response_from_json


def protocol_for(name):
    return make_protocol("m", ModelSettings(url="http://127.0.0.1:1", protocol=name, max_batch=64))


def prepare(protocol, body):
    return protocol.prepare(protocol.target, json.dumps(body).encode(), "application/json")


def reply(body):
    return Reply(json.dumps(body).encode(), "application/json")


def answers_in_batches(protocol, bodies, model):
    queries, groups, answers = [prepare(protocol, body) for body in bodies], {}, {}
    for query in queries:
        groups.setdefault(query.group or id(query), []).append(query)
    for batch in groups.values():
        merged = protocol.merge(batch) if len(batch) > 1 else batch[0]
        answer = reply(model(json.loads(merged.body)))
        parts = protocol.split(answer, batch) if len(batch) > 1 else [answer]
        answers |= {
            id(query): json.dumps(json.loads(part.body), sort_keys=True)
            for query, part in zip(batch, parts, strict=True)
        }
    return [answers[id(query)] for query in queries]


@st.composite
def matrices(draw):
    cells = draw(
        st.sampled_from([st.integers(0, 9), st.floats(0, 9), st.booleans(), st.sampled_from(["a,b", "[e", "1."])])
    )
    width = draw(st.integers(1, 2))
    return draw(st.lists(st.lists(cells, min_size=width, max_size=width), min_size=1, max_size=3))


@given(st.lists(st.fixed_dictionaries({"instances": matrices()}, optional={"top_k": st.integers(1, 2)}), max_size=12))
def test_v1_answers_are_the_same_merged_as_alone(bodies):
    def model(body):  # like a real one, it reads all rows as one tensor
        return {"predictions": np.array(body["instances"]).tolist(), "top_k": body.get("top_k")}

    alone = [json.dumps(model(body), sort_keys=True) for body in bodies]
    assert answers_in_batches(protocol_for("v1"), bodies, model) == alone


@st.composite
def v2_requests(draw):
    array = np.array(draw(matrices()))
    datatype = {"i": "INT64", "f": "FP64", "b": "BOOL", "U": "BYTES"}[array.dtype.kind]
    data = array.tolist() if draw(st.booleans()) else array.ravel().tolist()
    extras = {"id": st.sampled_from("xy"), "parameters": st.just({"k": 1}), "outputs": st.just([{"name": "y"}])}
    tensor = {"name": "x", "shape": list(array.shape), "datatype": datatype, "data": data}
    return draw(st.fixed_dictionaries({"inputs": st.just([tensor])}, optional=extras))


@given(st.lists(v2_requests(), max_size=12))
def test_v2_answers_are_the_same_merged_as_alone(bodies):
    def model(body):
        (tensor,) = body["inputs"]
        flat = tensor | {"data": np.array(tensor["data"]).ravel().tolist()}
        asked = {"parameters": body.get("parameters"), "model_name": str(body.get("outputs"))}
        return {"id": body.get("id"), "outputs": [tensor, flat], **asked}

    alone = [json.dumps(model(body), sort_keys=True) for body in bodies]
    assert answers_in_batches(protocol_for("v2"), bodies, model) == alone


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([[1, 2]], [[3, 4], [5, 6]]),
        ([[1, 2.5]], [[0.5, 1e-9]] * 500),
        ([[1.5]], [[nan]]),
        (["short"], ["a, longer. text"]),
        ([{"a": 1.5}], [{"a": 2.5}, {"a": 0.1}]),
        ([{"age": 1, "new": True}], [{"new": False, "age": 2}]),
    ],
)
def test_v1_requests_with_like_rows_do_merge(one, other):
    protocol = protocol_for("v1")
    assert prepare(protocol, {"instances": one}).group == prepare(protocol, {"instances": other}).group is not None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([{"age": 1}], [{"age": 1.5}]),
        ([{"a": 1, "b": 1.5}], [{"a": 1.5, "b": 1}]),
        ([{"a": 1, "b": "x"}], [{"a": "x", "b": 1}]),
        ([{"n": 1}], [{"n": None}]),
        ([[True, 1]], [[True, 1.5]]),
        ([[True, 1]], [[True, False]]),
        ([[1, nan]], [[1, "a"]]),
    ],
)
def test_rows_that_a_server_would_read_as_another_type_do_not_merge(one, other):
    v1, seldon = protocol_for("v1"), protocol_for("seldon")
    assert len({prepare(v1, {"instances": rows}).group for rows in (one, other)}) == 2
    assert len({prepare(seldon, {"data": {"ndarray": rows}}).group for rows in (one, other)}) == 2


EDGES = st.sampled_from(
    [1, -1, 2**53 + 1, -(2**53) - 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1, 2**64, -(2**63) - 1, 0.5]
)


@given(st.lists(st.lists(EDGES, min_size=2, max_size=2), max_size=8))
def test_integers_of_any_size_come_back_the_same_merged_as_alone(rows):
    def check(name, request, model):
        bodies = [request(row) for row in rows]
        alone = [json.dumps(model(body), sort_keys=True) for body in bodies]
        assert answers_in_batches(protocol_for(name), bodies, model) == alone

    def echo(values):
        return np.array(values).tolist()

    def seldon(body):
        tensor = body["data"]["tensor"]
        return {"data": {"tensor": tensor | {"values": echo(tensor["values"])}}}

    check("v1", lambda row: {"instances": [row]}, lambda body: {"predictions": echo(body["instances"])})
    check(
        "seldon", lambda row: {"data": {"ndarray": [row]}}, lambda b: {"data": {"ndarray": echo(b["data"]["ndarray"])}}
    )
    check("seldon", lambda row: {"data": {"tensor": {"shape": [1, 2], "values": row}}}, seldon)


@pytest.mark.parametrize(
    ("row", "merges"),
    [
        ([2**63 - 1, -(2**63)], True),
        ([0.1234567890123456789, "18446744073709551615"], True),
        ({"id": 2**53 + 1, "score": 0.5}, True),
        ([2**53 + 1, 0.5], False),
        ([2**53 + 1, None], False),
        ({"id": 2**63}, False),
    ],
)
def test_only_an_integer_that_could_be_rounded_makes_a_request_go_alone(row, merges):
    assert (prepare(protocol_for("v1"), {"instances": [row]}).group is not None) == merges


@pytest.mark.parametrize(
    ("name", "answer", "fields"),
    [
        ("v1", {"predictions": [1], "echo": 1, "error": None}, ["echo"]),
        ("openai", {"data": [], "object": "list", "model": "m", "usage": {}, "echo": 1}, ["echo"]),
        (
            "seldon",
            {"data": {"names": [], "ndarray": []}, "meta": {"puid": "p", "tags": {"echo": 1}}, "status": {"info": "a"}},
            ["meta.tags.echo", "status"],
        ),
        (
            "v2",
            {
                "model_name": "m",
                "parameters": {"content_type": "np", "echo": 1},
                "outputs": [{"name": "y", "shape": [1], "data": [1], "parameters": {"echo": 1}, "note": 1}],
                "more": 1,
            },
            ["more", "outputs.y.note", "outputs.y.parameters.echo", "parameters.echo"],
        ),
    ],
)
def test_each_protocol_names_the_fields_that_it_does_not_define(name, answer, fields):
    assert sorted(protocol_for(name).other_fields(reply(answer))) == fields


def test_an_echo_of_one_request_is_found_in_raw_tensors_too():
    protocol = make_protocol("m", ModelSettings(url="grpc://127.0.0.1:1", protocol="v2", max_batch=64))

    def query(*texts):
        return prepare(protocol, {"inputs": [{"name": "x", "shape": [1, 2], "datatype": "BYTES", "data": texts}]})

    sharing, echo = Sharing([]), {"parameters.echo": b'"ann"'}
    for n in range(WITNESSES):
        sharing.hear_single(query("ann", str(n)), echo)
    sharing.check_merged([query("ann", "a"), query("ann", "b")], echo)
    with pytest.raises(Unsplittable, match="repeats a part of one request"):
        sharing.check_merged([query("ann", "a"), query("bob", "b")], echo)


def test_a_v2_reply_has_the_same_other_fields_in_protobuf_as_in_json():
    protocol = make_protocol("m", ModelSettings(url="grpc://127.0.0.1:1", protocol="v2", max_batch=64))
    tensor = {"name": "y", "shape": [1], "datatype": "INT64", "data": [1], "parameters": {"echo": "a"}}
    as_json = reply({"parameters": {"echo": 1}, "outputs": [tensor]})
    as_protobuf = Reply(response_from_json(as_json.body).SerializeToString(), "application/x-protobuf")
    expected = {"parameters.echo": b"1", "outputs.y.parameters.echo": b'"a"'}
    assert protocol.other_fields(as_protobuf) == protocol.other_fields(as_json) == expected


@pytest.mark.parametrize(("shape", "data"), [([1, 2], [1]), ([1, 2], [1, 2, 3]), ([], [1]), ([0, 2], []), ([1], 1)])
def test_a_v2_tensor_whose_data_does_not_fill_its_shape_goes_alone(shape, data):
    body = {"inputs": [{"name": "x", "shape": shape, "datatype": "INT64", "data": data}]}
    assert prepare(protocol_for("v2"), body).group is None


@pytest.mark.parametrize(
    "answer", [{"predictions": [1]}, {"predictions": [1, 2], "scores": [3, 4]}, {"predictions": 1}, {"a": 1}, [1, 2]]
)
def test_a_v1_reply_that_does_not_line_up_with_the_rows_is_refused(answer):
    protocol = protocol_for("v1")
    with pytest.raises(Unsplittable):
        protocol.split(reply(answer), [prepare(protocol, {"instances": [n]}) for n in (1, 2)])


def test_seldon_tags_that_may_belong_to_the_rows_are_not_shared_out():
    protocol = protocol_for("seldon")
    queries, data = [prepare(protocol, {"data": {"ndarray": [[n]]}}) for n in (1, 2)], {"ndarray": [[1], [2]]}
    assert len(protocol.split(reply({"data": data, "meta": {"tags": {"by": "[a]"}, "metrics": [{}]}}), queries)) == 2
    with pytest.raises(Unsplittable):
        protocol.split(reply({"data": data, "meta": {"tags": {"score": [0.1, 0.9]}}}), queries)


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["", "1", "-", " ", "[", "]", ",", "."])), max_size=3))
def test_a_v1_request_of_numbers_is_read_like_any_other(edits):
    """Those have a quicker way in, which a long run of spaces closes."""
    text, protocol = '{"instances": [[1, 2.5], [3]] }', protocol_for("v1")
    for place, letter in edits:
        text = text[:place] + letter + text[place + (not letter) :]

    def read(body):
        try:
            query = protocol.prepare(protocol.target, body.encode(), "application/json")
        except InvalidRequest:
            return None
        return query.group, query.rows

    assert read(text) == read(text + " " * 2048)
