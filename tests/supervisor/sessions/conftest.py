import threading

import pytest


class Held:
    """A step of a scripted model that gives its answer only once the test lets it."""

    def __init__(self, step):
        self.reached, self.go_on, self._step = threading.Event(), threading.Event(), step

    def __call__(self, body):
        self.reached.set()
        self.go_on.wait(60)
        return self._step


@pytest.fixture
def held():
    made = []
    yield lambda step: made.append(Held(step)) or made[-1]
    for each in made:
        each.go_on.set()
