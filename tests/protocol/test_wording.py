from pepe.protocol.wording import counted, first_few, size_text


def test_only_one_is_singular():
    assert [counted(count, "line") for count in (0, 1, 1200)] == ["0 lines", "1 line", "1,200 lines"]


def test_a_size_takes_the_largest_unit_that_it_fills():
    assert list(map(size_text, (1, 1023, 1536, 2**20, 2**30))) == ["1 byte", "1023 bytes", "1.5 KiB", "1 MiB", "1 GiB"]


def test_a_long_list_says_how_many_it_leaves_out():
    assert [first_few(["a", "b", "c"], most) for most in (2, 3)] == ["a, b and 1 more", "a, b, c"]
