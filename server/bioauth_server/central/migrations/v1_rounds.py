"""The log, invites, and the open round's cohorts."""

import sqlalchemy as sql
from alembic import op

from bioauth_server.storage.log_schema import create_log_tables

revision = "central_1"
down_revision = None


def upgrade() -> None:
    create_log_tables()
    op.create_table(
        "invites",
        sql.Column("id", sql.LargeBinary, primary_key=True),
        sql.Column("expires", sql.BigInteger, nullable=False),
        sql.Column("device", sql.LargeBinary),
    )
    op.create_table(
        "cohorts",
        sql.Column("edge", sql.LargeBinary, primary_key=True),
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("digest", sql.LargeBinary, nullable=False),
        sql.Column("message", sql.LargeBinary),
        sql.Column("fault", sql.Text),
        sql.Column("reason", sql.Text),
    )
    op.create_table("counted", sql.Column("device", sql.LargeBinary, primary_key=True))
