"""Tables for queries. Their types and constraints stand in the migrations alone."""

import sqlalchemy as sql


def table(name: str, *columns: str) -> sql.TableClause:
    return sql.table(name, *map(sql.column, columns))
