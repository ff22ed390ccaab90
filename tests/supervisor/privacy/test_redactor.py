import json
import random

import pytest

from pepe.protocol.text import clip, one_line
from pepe.supervisor.config.schema import PatternEntry
from pepe.supervisor.privacy import detectors
from pepe.supervisor.privacy.boundary import Boundary
from pepe.supervisor.privacy.redactor import Redactor
from pepe.supervisor.privacy.settings import Settings
from pepe.supervisor.privacy.texts import Kind
from pepe.supervisor.privacy.tokens import Restorer
from pepe.supervisor.privacy.vault import Vault


def redactor(vault=None, **patterns):
    custom = [PatternEntry(name=name, pattern=pattern) for name, pattern in patterns.items()]
    return Redactor(Settings(custom=custom), vault or Vault())


def mask(by, text, kind=Kind.OUTSIDE):
    return by.mask([(kind, text)])[0]


def test_all_spellings_of_a_value_share_a_token_which_restores_to_a_plain_one():
    by = redactor()
    text = mask(by, "ann%40example.com ANN@example.com bob@example.com (415) 555-2671 +14155552671")
    assert text == "[EMAIL_1] [EMAIL_1] [EMAIL_2] [PHONE_1] [PHONE_1]"
    assert by.restore("[EMAIL_1] [PHONE_1] [EMAIL_9]", values=True) == "ann@example.com (415) 555-2671 [EMAIL_9]"


def test_a_known_value_is_masked_without_what_gave_it_away():
    by = redactor(name=r"(?<=name: )\w+")
    mask(by, "SSN 536904399, name: Al, GB82WEST12345698765432")
    again = mask(by, "x536904399y 53 69 04 399, AL also, refGB82WEST12345698765432")
    assert again == "x[SSN_1]y [SSN_1], [NAME_1] also, ref[IBAN_1]"


def test_a_value_found_in_a_later_text_of_a_call_is_masked_in_an_earlier_one():
    assert redactor().mask([(Kind.OUTSIDE, "536904399"), (Kind.OUTSIDE, "ssn 536904399")]) == ["[SSN_1]", "ssn [SSN_1]"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_token_in_outside_text_never_stands_for_a_value(order):
    by, texts = redactor(), ["ann@example.com", "[EMAIL_1] [LITERAL_EMAIL_1] x[ARG_1]"][::order]
    sent = [mask(by, text) for text in texts]
    assert sent[::order] == ["[EMAIL_1]", "[LITERAL_EMAIL_1] [LITERAL_LITERAL_EMAIL_1] x[ARG_1]"]
    assert [by.restore(text, values=True) for text in sent] == texts


def test_a_token_that_a_model_made_up_is_never_given_out():
    assert redactor().mask([(Kind.OUTSIDE, "ann@example.com"), (Kind.OURS, "[EMAIL_1]")]) == ["[EMAIL_2]", "[EMAIL_1]"]


def test_a_stored_vault_goes_on_where_it_stopped():
    first = redactor()
    first.mask([(Kind.OUTSIDE, "ann@example.com ssn 536904399"), (Kind.OURS, "[EMAIL_1] [EMAIL_3]")])
    second = redactor(Vault.from_json(json.loads(json.dumps(first.vault.to_json()))))
    assert mask(second, "bob@example.com ann@example.com 536904399") == "[EMAIL_4] [EMAIL_2] [SSN_1]"
    assert second.restore("[EMAIL_2]", values=True) == "ann@example.com"


def test_a_pattern_leaves_tokens_whole_and_overlaps_are_hidden_together():
    by = redactor(number=r"\d+", tail=r"com and \w+")
    assert mask(by, "ann@example.com and Bob, 7") == "[EMAIL_1][TAIL_1], [NUMBER_1]"
    assert mask(by, "[EMAIL_1]", Kind.OURS) == "[EMAIL_1]"


def test_a_fixed_replacement_is_never_restored():
    by = Redactor(Settings(custom=[PatternEntry(name="pin", pattern=r"PIN \d+", replace='"pin"')]), Vault())
    assert mask(by, "PIN 1234") == '"pin"'
    assert json.loads(mask(by, '{"a": "PIN 1234"}', Kind.ARGUMENTS)) == {"a": '"pin"'}
    assert by.restore("[PIN_1]", values=True) == "[PIN_1]"


def test_arguments_stay_json():
    written = '{"card":4111111111111111, "n": 1.50, "ssn": "536904399", "ann@example.com": ["a\\nbob@example.com"]}'
    expected = '{"card":"[CARD_1]", "n": 1.50, "ssn": "[SSN_1]", "[EMAIL_1]": ["a\\n[EMAIL_2]"]}'
    assert mask(redactor(), written, Kind.ARGUMENTS) == expected


@pytest.mark.parametrize("value", ["zqzqzq@zqzq.zq", "4777 7777 7777 7775", "Qz Qz Qz Qz"])
def test_no_half_of_a_value_is_left_beside_a_cut(value):
    text = f"{value}, " * 60
    for limit in range(400, 460):
        sent = mask(redactor(name="Qz Qz Qz Qz", card="4777 7777 7777 7775"), clip(text, limit))
        assert not {"q", "z", "Q"} & set(sent)
        assert "77" not in sent.replace(f"{len(text) - limit} characters", "")


def test_a_value_that_an_error_has_shortened_is_hidden():
    assert mask(redactor(), one_line("no such user: ann.lee@example.com", 28)) == "no such user: [CUT_1]…"


def test_no_text_is_scanned_twice_in_a_session(monkeypatch):
    scanned, cuts, vault, messages = [], detectors.cuts, Vault(), []
    monkeypatch.setattr(detectors, "cuts", lambda text: scanned.append(text) or cuts(text))
    for number in range(30):
        messages.append({"role": "user", "content": f"user{number}@example.com"})
        Boundary(Settings(), vault).masked(messages)
    assert scanned == [message["content"] for message in messages]


def test_a_change_of_settings_applies_to_texts_already_seen():
    vault = Vault()
    assert (mask(redactor(vault), "POL-1"), mask(redactor(vault, policy=r"POL-\d"), "POL-1")) == ("POL-1", "[POLICY_1]")


def test_a_stream_is_restored_however_it_is_split():
    by, chance = redactor(), random.Random(4)
    mask(by, "ann@example.com")
    parts = ["[EMAIL_1]", "[LITERAL_EMAIL_1]", "[EMAIL_2]", "[", "[EMAIL_", "1]", "[a]", " é", "A" * 150]
    for _ in range(500):
        text = "".join(chance.choices(parts, k=8))
        cuts = sorted(chance.choices(range(len(text)), k=chance.randrange(60)))
        stream = Restorer(lambda piece: by.restore(piece, values=True))
        shown = [stream.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert "".join(shown) + stream.flush() == by.restore(text, values=True)


def test_a_stream_holds_back_only_a_possible_token():
    stream = Restorer(str)
    assert [stream.feed(piece) for piece in ("see [a", "] [1", "] [EM", "AIL")] == ["see [a", "] [1", "] ", ""]
