import json
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import card_of

from maf.core.card import Card
from maf.core.errors import MafError
from maf.core.machine import usable_cores
from maf.core.stored import open_model

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


def test_card_survives_json():
    assert Card.from_json(card_of().to_json(), "x") == card_of()


def test_newer_format_asks_for_an_upgrade():
    with pytest.raises(MafError, match=r"format 3.*Upgrade"):
        Card.from_json(replace(card_of(), format=3).to_json(), "x")


def test_entry_of_a_later_release_is_passed_over_unless_the_answers_depend_on_it():
    later = json.loads(card_of().to_json()) | {"extra": 1}
    assert Card.from_json(json.dumps(later), "x") == card_of()
    for needed in ({"requires": ["extra"]}, {"task": {"name": "extra"}}):
        with pytest.raises(MafError, match=r"needs 'extra'.*Upgrade"):
            Card.from_json(json.dumps(later | needed), "x")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data(), JSON)
def test_any_damage_to_a_card_is_named_or_harmless(data, value):
    whole = place = json.loads(card_of().to_json())
    while True:
        key = data.draw(st.sampled_from(list(place) if isinstance(place, dict) else range(len(place))))
        if not place[key] or not isinstance(place[key], dict | list) or data.draw(st.booleans()):
            break
        place = place[key]
    place[key] = value
    with suppress(MafError):
        card = Card.from_json(json.dumps(whole), "x")
        assert Card.from_json(card.to_json(), "x") == card


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.binary(max_size=64), st.sampled_from(["m.onnx", "m.safetensors"]))
def test_any_bytes_as_a_model_give_our_error(tmp_path_factory, content, name):
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(content)
    with pytest.raises(MafError, match=name):
        open_model(path)


def test_container_quota_limits_the_cores(tmp_path):
    free = usable_cores(tmp_path)
    (tmp_path / "cpu.max").write_text("50000 100000\n")
    assert usable_cores(tmp_path) == 1
    (tmp_path / "cpu.max").write_text("max 100000\n")
    assert usable_cores(tmp_path) == free
