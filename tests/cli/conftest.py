from contextlib import ExitStack

import pytest

from pepe.supervisor.demo.scripted_model import ScriptedModel


@pytest.fixture
def scripted(pepe):
    """Start a scripted model, and write a config that uses it and runs commands on the host."""
    with ExitStack() as servers:

        def scripted(*steps, **document):
            model = servers.enter_context(ScriptedModel(steps))
            models = {"main": {"base_url": model.base_url, "model": "scripted"}}
            pepe.configure({"models": models, "sandbox": {"backend": "host"}, **document})
            return model

        yield scripted
