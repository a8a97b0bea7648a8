"""Helpers' summed masks for the open round, and the evidence against devices that spoil cohorts."""

import sqlalchemy as sql
from alembic import op

revision = "central_3"
down_revision = "central_2"


def upgrade() -> None:
    op.create_table(
        "masks",
        sql.Column("edge", sql.LargeBinary, primary_key=True),
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("helper", sql.LargeBinary, primary_key=True),
        sql.Column("mask", sql.LargeBinary),
    )
    op.create_table(
        "suspects",
        sql.Column("device", sql.LargeBinary, primary_key=True),
        sql.Column("evidence", sql.Double, nullable=False),
        sql.Column("failures", sql.Integer, nullable=False),
        sql.Column("quarantines", sql.Integer, nullable=False),
        sql.Column("rounds_left", sql.Integer, nullable=False),
    )
    op.create_table(
        "reshuffling", sql.Column("rounds_left", sql.Integer, primary_key=True, autoincrement=False)
    )
