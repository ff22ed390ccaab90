"""A pytest plugin that cuts what each process of a run pays for importing and keeping the tests."""

import gc
import sys

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Rewriting assertions is most of the collection, so keep the result even where PYTHONDONTWRITEBYTECODE is set.
    usual, sys.dont_write_bytecode = sys.dont_write_bytecode, False
    gc.disable()
    try:
        return (yield)
    finally:
        sys.dont_write_bytecode = usual
        gc.collect()
        # What is left lasts the whole run, and every full collection would walk it again.
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()
