"""The log, and the devices whose masks have been given out in the open round."""

import sqlalchemy as sql
from alembic import op

from bioauth_server.storage.log_schema import create_log_tables

revision = "helper_1"
down_revision = None


def upgrade() -> None:
    create_log_tables()
    op.create_table(
        "unmasked",
        sql.Column("device", sql.LargeBinary, primary_key=True),
        sql.Column("cohort", sql.LargeBinary, nullable=False),
    )
