"""The log's tables as the servers' revisions create them. Later changes don't edit this."""

import sqlalchemy as sql
from alembic import op


def create_log_tables() -> None:
    op.create_table(
        "head",
        sql.Column("federation", sql.LargeBinary, primary_key=True),
        sql.Column("message", sql.LargeBinary, nullable=False),
    )
    op.create_table(
        "records",
        sql.Column("position", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("type", sql.Text, nullable=False),
        sql.Column("round", sql.BigInteger, index=True),
        sql.Column("line", sql.LargeBinary, nullable=False),
    )
    op.create_table(
        "members",
        sql.Column("id", sql.LargeBinary, primary_key=True),
        sql.Column("key", sql.LargeBinary, nullable=False),
        sql.Column("role", sql.Text, nullable=False),
        sql.Column("joined", sql.BigInteger, nullable=False),
        sql.Column("revoked", sql.BigInteger),
    )


def create_tree_tables() -> None:
    op.create_table(
        "tree_nodes",
        sql.Column("id", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("hash", sql.LargeBinary, nullable=False),
    )
    op.create_table(
        "topics",
        sql.Column("topic", sql.LargeBinary, primary_key=True),
        sql.Column("position", sql.BigInteger, primary_key=True, autoincrement=False),
    )
    op.create_table(
        "checkpoint",
        sql.Column("size", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("message", sql.LargeBinary, nullable=False),
    )
