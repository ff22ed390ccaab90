"""The pages that `make docs` writes are those of today's code."""

import re

import config_reference
import pytest
from write_references import DOCS, PAGES

from pepe.supervisor.config import schema
from pepe.supervisor.config.entry import Entry
from pepe.supervisor.config.plugin_schema import SecretGrant


class Unexplained(Entry):
    first: int = 1
    second: int = 2
    """Second."""


@pytest.mark.parametrize("name", PAGES)
def test_a_reference_is_not_stale(name):
    assert (DOCS / name).read_text(encoding="utf-8").splitlines() == PAGES[name]().splitlines(), "Run `make docs`."


def test_every_key_has_a_meaning_of_one_line():
    for model in config_reference.places():
        for key in model.model_fields:
            meaning = config_reference.meaning(model, key)
            assert re.fullmatch(r".+\.", meaning), (model, key)
            # A default that the field has is read from it, and so cannot go stale.
            assert " Default: " not in meaning or model.model_fields[key].default is None, (model, key)


def test_a_key_without_a_meaning_is_refused():
    assert config_reference.meaning(Unexplained, "second") == "Second."
    with pytest.raises(LookupError, match=r"Unexplained\.first has no meaning"):
        config_reference.meaning(Unexplained, "first")


def test_keys_are_found_at_every_depth():
    places = config_reference.places()
    assert "projects.*.plugins.*.grants.secrets.*" in places[SecretGrant]
    assert "hooks.pii_redact.custom[]" in places[schema.PatternEntry]


@pytest.mark.parametrize(
    "start",
    [
        "| `port` | integer from 0 up to 65,535 | `4000` |",
        "| `budget_alert_at` | number over 0 up to 1 | `0.8` |",
        "| `max_iterations` | integer from 1 up to 2³¹ | 250 |",
        "| `heartbeat_hours` | list of integer from 0 up to 24 | all day |",
        "| `base_url` | text | required |",
    ],
)
def test_a_row_has_the_type_bounds_and_default(start):
    assert f"\n{start}" in config_reference.page()
