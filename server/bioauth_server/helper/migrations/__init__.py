"""Alembic revisions of the helper's database."""
