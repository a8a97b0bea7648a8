"""A WebAuthn client and authenticator, whose keys the wearer's own key unlocks."""
