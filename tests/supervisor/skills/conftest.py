import pytest


@pytest.fixture
def put(home):
    """Write a file into a project's skills folder, or the operator's."""

    def put(path, content, project=None):
        target = home.skills(project) / path
        home.make(target.parent)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        return target

    return put
