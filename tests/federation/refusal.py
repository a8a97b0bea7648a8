from contextlib import contextmanager

import pytest

from bioauth import BioAuthError


@contextmanager
def refused(code):
    with pytest.raises(BioAuthError) as caught:
        yield
    assert caught.value.code == code, caught.value
