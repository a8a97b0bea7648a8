"""Edge servers' addresses, and the roster row that each invite is for."""

import sqlalchemy as sql
from alembic import op

revision = "central_2"
down_revision = "central_1"


def upgrade() -> None:
    op.create_table(
        "edge_servers",
        sql.Column("id", sql.LargeBinary, primary_key=True),
        sql.Column("name", sql.Text, nullable=False, unique=True),
        sql.Column("url", sql.Text, nullable=False),
    )
    op.add_column("invites", sql.Column("edge", sql.LargeBinary))
    op.add_column("invites", sql.Column("label", sql.BigInteger))
