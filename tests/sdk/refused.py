from contextlib import contextmanager

import pytest

from bioauth import BioAuthError


@contextmanager
def refused(code, match=None):
    with pytest.raises(BioAuthError, match=match) as refusal:
        yield
    assert refusal.value.code == code, refusal.value
