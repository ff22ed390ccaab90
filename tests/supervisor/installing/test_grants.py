import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.supervisor.config.plugin_schema import Grants
from pepe.supervisor.installing.grants import beyond, carried, common, widened, without, written
from pepe.supervisor.installing.wording import as_flags, in_words

hosts = st.lists(st.sampled_from(["a.test", "b.test"]), unique=True)
secret = st.fixed_dictionaries({"hosts": hosts, "header": st.sampled_from(["A", "B"])})
grants = st.fixed_dictionaries(
    {
        "hosts": hosts,
        "private_hosts": hosts,
        "secrets": st.dictionaries(st.just("K"), secret),
        "workspace": st.sampled_from([None, "read", "write"]),
        "sockets": st.booleans(),
        "memory_mb": st.sampled_from([None, 256, 1024]),
    }
).map(Grants.model_validate)


def covers(held, asks):
    return not written(beyond(asks, held))


@pytest.mark.slow
@given(grants, grants, grants)
def test_only_widening_ever_gives_more(held, one, other):
    assert covers(held, carried(held, one, other))
    assert covers(held, without(held, one))
    assert covers(held, common(held, one))
    assert covers(one, common(held, one))
    assert covers(widened(held, beyond(one, held)), one)
    assert covers(carried(held, one, one), held)


@pytest.mark.parametrize(
    ("held", "asked", "asks", "kept"),
    [
        ({"hosts": ["a", "mine"], "private_hosts": ["a"]}, {"hosts": ["a"]}, {}, {"hosts": ["mine"]}),
        ({"workspace": "write"}, {"workspace": "write"}, {"workspace": "read"}, {"workspace": "read"}),
        ({"workspace": "write"}, {"workspace": "write"}, {}, {}),
        ({"memory_mb": 900}, {"memory_mb": 900}, {"memory_mb": 600}, {"memory_mb": 600}),
        ({"memory_mb": 4096}, {"memory_mb": 900}, {"memory_mb": 600}, {"memory_mb": 4096}),
    ],
)
def test_an_update_drops_what_is_no_longer_asked_for_and_keeps_the_operators_own(held, asked, asks, kept):
    assert written(carried(Grants(**held), Grants(**asked), Grants(**asks))) == kept


@pytest.mark.parametrize("change", [{"hosts": []}, {"hosts": ["a", "b"]}, {"header": "Referer"}])
def test_a_secret_that_would_go_anywhere_new_is_a_new_grant(change):
    held = {"hosts": ["a"], "header": "Key"}
    assert not covers(Grants(secrets={"K": held}), Grants(secrets={"K": held | change}))


def test_every_grant_has_words_and_a_flag():
    values = {"secrets": {"K": {}}, "workspace": "write", "read_paths": ["/a b\n  + nothing else"]}
    for key, field in Grants.model_fields.items():
        value = values.get(key) or (["a"] if "hosts" in key else True if field.annotation is bool else 200)
        (line,) = in_words(Grants(**{key: value}))
        assert "\n" not in line + as_flags(Grants(**{key: value}))
    assert as_flags(Grants(private_hosts=["a"], read_paths=["/a;b"], max_workers=2)) == (
        "--max-workers 2 --private-host a --read-path '/a;b'"
    )
