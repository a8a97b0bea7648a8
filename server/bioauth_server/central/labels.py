"""Which devices are one person's, as their invites have it. Each needs an open transaction."""

import sqlalchemy as sql

from bioauth_server.storage.tables import table

_INVITES = table("invites", "device", "label")


def label_of(connection: sql.Connection, device: bytes) -> int | None:
    """None for a device that joined after the backup from which this server was restored."""
    label: int | None = connection.scalar(
        sql.select(_INVITES.c.label).where(_INVITES.c.device == device)
    )
    return label


def devices_of(connection: sql.Connection, label: int) -> list[bytes]:
    query = sql.select(_INVITES.c.device).where(_INVITES.c.label == label)
    return list(connection.scalars(query.where(_INVITES.c.device.is_not(None))))


def cancel_invites(connection: sql.Connection, label: int) -> None:
    connection.execute(
        _INVITES.delete().where(_INVITES.c.label == label, _INVITES.c.device.is_(None))
    )
