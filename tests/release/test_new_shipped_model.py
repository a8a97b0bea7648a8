"""An enrolment made under the released model moves to today's, and keeps its key."""

from bioauth import Authenticator, Recording
from bioauth.internal.model import Model
from bioauth.internal.synthetic import SyntheticPerson
from tests.release.stored import unpack


def test_the_key_outlives_the_released_model(tmp_path):
    public_key = bytes.fromhex(unpack(tmp_path)["wearers"][1]["public_key"])
    store, shipped = tmp_path / "device-1", Model.load()
    (released,) = store.glob("models/*.onnx")
    assert Model.load(released).embedding_id != shipped.embedding_id

    auth = Authenticator(store)
    for session in range(2, 14):
        probe = Recording(SyntheticPerson.numbered(1).samples(10, session=session), rate=64)
        with auth.unlock("me", probe) as key:
            assert key.public_key == public_key
    assert [path.stem for path in store.glob("models/*.onnx")] == [shipped.digest]
    assert not auth.verify("me", Recording(SyntheticPerson.numbered(2).samples(10), rate=64))
