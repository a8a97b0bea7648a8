"""Logins: the key behind challenges, the challenges that are spent, and identity templates."""

import secrets

import sqlalchemy as sql
from alembic import op

revision = "edge_2"
down_revision = "edge_1"


def upgrade() -> None:
    # The key lives with the spent challenges, so a new database can't accept an old challenge.
    state = op.create_table(
        "login_state",
        sql.Column("challenge_key", sql.LargeBinary, primary_key=True),
        sql.Column("log_checked", sql.BigInteger, nullable=False),
    )
    op.bulk_insert(state, [{"challenge_key": secrets.token_bytes(32), "log_checked": 0}])
    op.create_table(
        "spent_challenges",
        sql.Column("nonce", sql.LargeBinary, primary_key=True),
        sql.Column("device", sql.LargeBinary, nullable=False, index=True),
        sql.Column("expires", sql.BigInteger, nullable=False, index=True),
    )
    op.create_table(
        "identity_templates",
        sql.Column("device", sql.LargeBinary, primary_key=True),
        sql.Column("embedding", sql.LargeBinary, nullable=False),
    )
