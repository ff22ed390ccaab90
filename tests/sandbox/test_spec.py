"""Engines that the tests cannot start, known by what they say of themselves."""

import os

import pytest

from pepe.sandbox.command import Settings
from pepe.sandbox.docker.engine import Facts
from pepe.sandbox.docker.spec import Spec, user_for


@pytest.mark.parametrize(
    ("option", "user", "namespace"),
    [
        ("name=seccomp,profile=default", "1000:100", ""),
        ("name=rootless", "0:0", ""),
        ("name=userns", "1000:100", "host"),
    ],
)
def test_the_user_inside_is_the_one_whose_files_are_ours(agent_place, monkeypatch, option, user, namespace):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "getegid", lambda: 100)
    facts = Facts.from_info({"SecurityOptions": [option]})
    assert user_for(facts) == user
    assert Spec.of(agent_place, Settings()).config(facts, {})["HostConfig"]["UsernsMode"] == namespace


def test_a_limit_that_the_engine_lacks_is_left_out_and_named(agent_place):
    facts = Facts.from_info({"MemoryLimit": True, "CpuCfsQuota": False, "PidsLimit": True})
    config = Spec.of(agent_place, Settings()).config(facts, {})["HostConfig"]
    assert config.keys() & {"Memory", "NanoCpus", "PidsLimit"} == {"Memory", "PidsLimit"}
    assert "cannot limit a command's cpu" in facts.warning
