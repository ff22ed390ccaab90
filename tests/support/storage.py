"""Looking into a home's database from outside."""

from support import usage


def sql(home, statement):
    return [tuple(row.values()) for row in usage.sql(home, statement)]
