import pytest

from pepe.supervisor.config.plugin_schema import PluginEntry
from pepe.supervisor.config.schema import AgentEntry, Document, ProjectEntry


@pytest.mark.parametrize("kind", [AgentEntry, Document, PluginEntry, ProjectEntry])
def test_a_constructed_entry_is_what_an_empty_object_reads_as(kind):
    assert kind.model_construct() == kind.model_validate({})
    assert kind.model_construct().model_fields_set == set()


def test_a_constructed_entry_keeps_what_it_is_given_and_shares_nothing():
    first, second = (AgentEntry.model_construct(auto_approve=["bash"]) for _ in range(2))
    assert (first.auto_approve, first.model_fields_set) == (["bash"], {"auto_approve"})
    assert first.slots is not second.slots
