"""examples/web in a real browser, against the vectors and against the Python SDK."""

import json
import os
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature

from bioauth import Matcher, Recording, verify_signature
from bioauth._cli.main import main
from bioauth._keys import bch
from bioauth._keys.binding import HelperData, recover
from bioauth.internal.errors import InvalidSignature
from bioauth.internal.synthetic import SyntheticPerson
from tests.e2e.chromium import Chromium
from tests.lab.loopback import serving

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "web"
KEY_VECTORS = json.loads((ROOT / "tests" / "fixtures" / "keys-v1.json").read_text())
MODULES = """
    const [bch, bytes, keys, { Bundle }, signing, vectors] = await Promise.all(
        ["bch", "bytes", "keys", "model", "signing", "vectors"].map((m) => import(`/${m}.js`)));
"""


def require(present, reason):
    if not present:
        pytest.skip(reason)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require(shutil.which("chromium"), "needs chromium on PATH")
    require((EXAMPLE / "node_modules").is_dir(), "needs 'npm ci' in examples/web")
    folder = tmp_path_factory.mktemp("site")
    for path in EXAMPLE.iterdir():
        if path.name != "bundle":
            (folder / path.name).symlink_to(path)
    assert main(["export", "--out", str(folder / "bundle")]) == 0
    return folder


@pytest.fixture(scope="module")
def browser(site, tmp_path_factory):
    with (
        serving(partial(QuietHandler, directory=site)) as address,
        Chromium(shutil.which("chromium"), tmp_path_factory.mktemp("profile")) as chromium,
    ):
        chromium.open(address)
        state, text = outcome(chromium)
        assert state == "done", text
        yield chromium


def outcome(browser):
    return browser.wait_for("""
        const { dataset, textContent } = document.getElementById("status");
        return dataset.state !== "busy" && [dataset.state, textContent];
    """)


def submit(browser, field, path, button, rate=""):
    browser.choose_file(field, path)
    browser.evaluate(f"""
        document.getElementById("rate").value = "{rate}";
        document.getElementById("{button}").click();
    """)
    return outcome(browser)


def shown(browser, name):
    return bytes.fromhex(browser.evaluate(f"return document.getElementById('{name}').value"))


def pulse(number, seconds, sitting=0):
    return SyntheticPerson.numbered(number).samples(seconds, sitting=sitting)


def test_the_page_signs_for_the_wearer_alone_and_python_verifies(browser, tmp_path):
    matcher = Matcher()
    template = matcher.template(Recording(pulse(3, 60), rate=64))

    def score(samples):
        return matcher.score(template, Recording(samples, rate=64))

    wearer = max((pulse(3, 10, sitting) for sitting in range(1, 5)), key=score)
    stranger = min((pulse(number, 10) for number in range(4, 12)), key=score)
    timed = np.c_[np.arange(60 * 64) / 64, pulse(3, 60)]
    np.savetxt(tmp_path / "enrol.csv", timed, delimiter=",", header="time,ppg", comments="")
    np.savetxt(tmp_path / "wearer.csv", 500_000 - 900 * wearer, fmt="%d")
    np.savetxt(tmp_path / "stranger.csv", stranger)
    challenge = f"café {os.urandom(8).hex()}"

    assert submit(browser, "enrolment", tmp_path / "enrol.csv", "enrol")[0] == "done"
    browser.evaluate(f"document.getElementById('challenge').value = {json.dumps(challenge)}")
    state, text = submit(browser, "probe", tmp_path / "wearer.csv", "sign", 64)
    assert state == "done", text
    public_key, signature = shown(browser, "public-key"), shown(browser, "signature")
    verify_signature(public_key, b"example-login:" + challenge.encode(), signature)
    with pytest.raises(InvalidSignature):
        verify_signature(public_key, b"another challenge", signature)

    state, text = submit(browser, "probe", tmp_path / "stranger.csv", "sign", 64)
    assert (state, shown(browser, "signature")) == ("failed", b"")
    assert "Not recognised" in text


@pytest.mark.parametrize(
    ("content", "rate", "advice"),
    [
        ("", 64, "no samples"),
        ("ppg\n1\n<b>2</b>\n3", 64, "Line 3"),
        ("1\n\n3", 64, "Line 2"),
        ("1,2,3\n4,5,6", 64, "one column"),
        ("1\n2\n3", "", "give its sample rate"),
        ("1\n2\n3", 5, "25 to 1000 Hz"),
        ("1\n2\n3", 64, "too short"),
        ("0,1\n0.01,2\n0.02,3\n5,4", "", "evenly spaced"),
        ("7\n" * 2000, 64, "No clear pulse"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_the_page_says_what_is_wrong_with_a_file(browser, tmp_path, content, rate, advice):
    (tmp_path / "bad.csv").write_text(content)
    state, text = submit(browser, "enrolment", tmp_path / "bad.csv", "enrol", rate)
    assert state == "failed"
    assert advice in text


def test_the_javascript_passes_the_bundles_vectors(browser, site):
    result = browser.evaluate(MODULES + "return vectors.checkModels(await Bundle.open('bundle'))")
    cases = json.loads((site / "bundle" / "vectors.json").read_text())["cases"]
    assert (result["failures"], result["checked"]) == ([], 2 * len(cases))


def test_a_model_that_differs_from_the_manifest_is_refused(browser, site):
    stale = shutil.copytree(site / "bundle", site / "stale")
    shutil.copy(stale / "bioauth.int8.onnx", stale / "bioauth.onnx")
    message = browser.evaluate(
        MODULES + "return (await Bundle.open('stale')).model().catch((error) => error.message)"
    )
    assert "doesn't match the manifest" in message


def test_the_javascript_passes_the_key_vectors(browser):
    def check(vectors):
        return browser.evaluate(MODULES + f"return vectors.checkKeys({json.dumps(vectors)})")

    result = check(KEY_VECTORS)
    assert result["failures"] == []
    assert result["checked"] > 9 * len(KEY_VECTORS["cases"])
    assert check({**KEY_VECTORS, "allowed_errors": bch.RADIUS})["failures"]


def test_python_opens_helper_data_that_the_browser_made(browser):
    case, secret = KEY_VECTORS["cases"][1], KEY_VECTORS["device_secret"]
    helper, key, refusal = browser.evaluate(f"""{MODULES}
        const secret = bytes.fromHex("{secret}");
        const {{ helper, key }} = await keys.bind({case["embedding"]}, secret);
        const refusal = await keys.bind([0, 0, 0], secret).catch((error) => error.message);
        return [helper, bytes.toHex(key), refusal];
    """)
    stored = HelperData(**{name: bytes.fromhex(value) for name, value in helper.items()})
    probe = np.array(case["probes"][0]["embedding"])
    assert recover(stored, probe, bytes.fromhex(secret), 0.8).key.hex() == key
    assert "empty" in refusal


def test_the_decoder_corrects_up_to_its_radius_and_no_further(browser):
    random = np.random.default_rng(0)
    counts = [0, 1, 2, 55, 110, 111, 111, 112, 113, 255]
    errors = [random.permutation(bch.LENGTH) < count for count in counts]
    words = [bch.encode(random.random(bch.MESSAGE_BITS) < 0.5) ^ flips for flips in errors]
    found = browser.evaluate(f"""{MODULES}
        const decoded = {np.array(words, int).tolist()}.map(
            (word) => bch.findErrors(Uint8Array.from(word)));
        return decoded.map((errors) => errors && [...errors]);
    """)
    assert found == [flips.tolist() if flips.sum() <= bch.RADIUS else None for flips in errors]


@pytest.mark.parametrize(("r", "s"), [(1, 2**255), (2**247, 2**247 - 1), (2**255 - 1, 0x80)])
def test_short_and_high_signature_halves_are_valid_der(browser, r, s):
    raw = f"bytes.fromHex('{r:064x}{s:064x}')"
    der = browser.evaluate(MODULES + f"return bytes.toHex(signing.toDer({raw}))")
    assert der == encode_dss_signature(r, s).hex()
