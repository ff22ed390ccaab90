from pepe.workers.waiting import backoff


def test_a_wait_doubles_up_to_its_limit_however_long_the_failures_last():
    assert [backoff(retries, 1, 30) for retries in (0, 1, 4, 5, 10**6)] == [1, 2, 16, 30, 30]
