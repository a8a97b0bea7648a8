"""The log, and the open round's receipts, running sums and released cohorts."""

import sqlalchemy as sql
from alembic import op

from bioauth_server.storage.log_schema import create_log_tables

revision = "edge_1"
down_revision = None


def upgrade() -> None:
    create_log_tables()
    op.create_table(
        "receipts",
        sql.Column("device", sql.LargeBinary, primary_key=True),
        sql.Column("block", sql.Integer, nullable=False, index=True),
        sql.Column("message", sql.LargeBinary, nullable=False),
    )
    op.create_table(
        "blocks",
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("size", sql.Integer, nullable=False),
        sql.Column("ciphertext", sql.LargeBinary, nullable=False),
    )
    op.create_table(
        "closed",
        sql.Column("round", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("cohorts", sql.Integer, nullable=False),
    )
    op.create_table(
        "released",
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("message", sql.LargeBinary, nullable=False),
    )
