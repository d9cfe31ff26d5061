"""A connection to PostgreSQL."""

from typing import Any

import psycopg

Row = tuple[Any, ...]


class Session:
    """In autocommit mode, so BEGIN means what it says. Connects on first use and after close()."""

    def __init__(self, dsn: str) -> None:
        self.dsn = dsn
        self._connection: psycopg.Connection[Row] | None = None

    @property
    def connection(self) -> psycopg.Connection[Row]:
        if self._connection is None:
            self._connection = psycopg.connect(self.dsn, autocommit=True)
        return self._connection

    def sql(self, query: str, *values: object) -> list[Row]:
        """Returns the last statement's rows. Each %s becomes a literal, so DDL can have them."""
        with psycopg.ClientCursor(self.connection) as cursor:
            cursor.execute(query, values or None)
            while cursor.nextset():
                pass
            return cursor.fetchall() if cursor.description else []

    def column(self, query: str, *values: object) -> list[Any]:
        return [value for (value,) in self.sql(query, *values)]

    def value(self, query: str, *values: object) -> Any:
        (value,) = self.column(query, *values)
        return value

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
