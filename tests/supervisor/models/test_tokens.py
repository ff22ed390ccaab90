from pepe.protocol.tools import ToolSpec
from pepe.supervisor.models.tokens import estimate, estimate_text, estimate_tools


def test_ascii_is_four_characters_a_token():
    assert estimate_text("a" * 400) == 100
    assert estimate([{"role": "user", "content": "a" * 400}] * 2) == 216


def test_other_scripts_weigh_more():
    assert estimate_text("語" * 100) == 100
    assert 50 <= estimate_text("я" * 100) < 100
    assert estimate_text("\ud800") == 1


def test_arguments_count_and_an_image_is_not_its_encoding():
    call = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "f", "arguments": "a" * 4000}}]}
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a" * 10**6}}]}
    assert 1000 < estimate([call]) < 1100
    assert 1000 < estimate([image]) < 1100


def test_a_tool_that_takes_the_place_of_another_in_memory_gets_its_own_estimate():
    estimates = [estimate_tools([ToolSpec("t", "word" * words, {})]) for words in range(20)]
    assert estimates == list(range(estimates[0], estimates[0] + 20))
