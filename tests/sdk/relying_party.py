"""A site whose back end is py_webauthn, unchanged. Everything crosses as JSON text."""

import json

import webauthn
from webauthn.helpers import base64url_to_bytes
from webauthn.helpers.structs import PublicKeyCredentialDescriptor, UserVerificationRequirement


class Site:
    def __init__(self, rp_id="shop.example", origin=None):
        self.rp_id, self.origin = rp_id, origin or f"https://{rp_id}"
        self.public_keys = {}

    def creation_options(self, account="ada", exclude=()):
        options = webauthn.generate_registration_options(
            rp_id=self.rp_id,
            rp_name="Shop",
            user_id=account.encode(),
            user_name=account,
            exclude_credentials=_descriptors(exclude),
        )
        self.challenge = options.challenge
        return json.loads(webauthn.options_to_json(options))

    def request_options(self, allow=(), verification="preferred"):
        options = webauthn.generate_authentication_options(
            rp_id=self.rp_id,
            allow_credentials=_descriptors(allow),
            user_verification=UserVerificationRequirement(verification),
        )
        self.challenge = options.challenge
        return json.loads(webauthn.options_to_json(options))

    def register(self, passkeys, key, **options):
        """The new credential's id."""
        made = passkeys.create(self.creation_options(**options), origin=self.origin, key=key)
        verified = webauthn.verify_registration_response(
            credential=json.dumps(made), **self._expected()
        )
        self.public_keys[made["id"]] = verified.credential_public_key
        return made["id"]

    def log_in(self, passkeys, key, **options):
        return self.verify(
            passkeys.get(self.request_options(**options), origin=self.origin, key=key)
        )

    def verify(self, answer):
        return webauthn.verify_authentication_response(
            credential=json.dumps(answer),
            credential_public_key=self.public_keys[answer["id"]],
            credential_current_sign_count=0,
            **self._expected(),
        )

    def _expected(self):
        return {
            "expected_challenge": self.challenge,
            "expected_rp_id": self.rp_id,
            "expected_origin": self.origin,
        }


def _descriptors(ids):
    return [PublicKeyCredentialDescriptor(id=base64url_to_bytes(each)) for each in ids]
