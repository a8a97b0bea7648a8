"""The Merkle tree over the log. It is filled from the records when a checkpoint first needs it."""

from bioauth_server.storage.log_schema import create_tree_tables

revision = "edge_3"
down_revision = "edge_2"


def upgrade() -> None:
    create_tree_tables()
