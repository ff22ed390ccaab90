import fcntl

import pytest

from pepe.supervisor.sessions import lock
from pepe.supervisor.store.sessions import Session

pytestmark = pytest.mark.anyio

SESSION = Session("s", "p", "a", "key")


async def test_it_has_one_holder_at_a_time_and_is_not_removed_while_held(home):
    path = lock.path_of(home, SESSION)
    async with lock.held(home, SESSION):
        lock.remove_if_free(home, path)
        with pytest.raises(lock.Busy):
            async with lock.held(home, SESSION):
                pytest.fail("it was taken twice")
    assert not lock.is_held(home, SESSION)
    assert path.stat().st_mode & 0o777 == 0o600
    lock.remove_if_free(home, path)
    assert not path.exists()


async def test_a_file_that_is_pruned_between_opening_and_locking_is_made_anew(home, monkeypatch):
    def pruned_first(descriptor, operation):
        monkeypatch.setattr(fcntl, "flock", flock)
        lock.path_of(home, SESSION).unlink()
        flock(descriptor, operation)

    flock = fcntl.flock
    monkeypatch.setattr(fcntl, "flock", pruned_first)
    async with lock.held(home, SESSION):
        assert lock.is_held(home, SESSION)
