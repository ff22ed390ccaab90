import json

import pytest

from pepe.protocol.errors import UsageError
from pepe.supervisor.checks.cases import read_cases

DOCUMENT = {"version": 1, "//": "a note", "cases": [{"call": "tool:é", "name": None, "returns": None}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_windows_saves_it(tmp_path, encoding):
    text = json.dumps(DOCUMENT, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "cases.json").write_bytes(text.encode(encoding))
    [case] = read_cases(tmp_path / "cases.json").cases
    assert (case.call, case.model_fields_set) == ("tool:é", {"call", "returns"})


@pytest.mark.parametrize(
    ("document", "said"),
    [
        ([], "one object with a version"),
        ({"version": 2, "new": 1}, "format version 2"),
        ({"cases": [{"call": "a", "retruns": 1}]}, "in cases[0], there is no key 'retruns'. Did you mean 'returns'?"),
        ({"cases": [{}]}, "cases[0] has no 'call'"),
        ({"cases": [{"call": "a", "returns": 1, "raises": "E"}]}, "both an answer and an error"),
        ({"http": [{"url": "example.com"}]}, 'http[0].url cannot be "example.com"; write a whole URL'),
        ({"http": [{"url": "http://a", "headers": {"a": "é"}}]}, "in http[0].headers"),
        ({"memory_files": {"../config.json": ""}}, 'memory_files cannot have the key "../config.json"'),
        ({"timeout_ms": "3s"}, 'timeout_ms cannot be "3s"; write a whole number'),
    ],
)
def test_an_error_names_the_place(tmp_path, document, said):
    (tmp_path / "cases.json").write_text(json.dumps(document and {"version": 1, **document}))
    with pytest.raises(UsageError) as raised:
        read_cases(tmp_path / "cases.json")
    assert said in str(raised.value)
