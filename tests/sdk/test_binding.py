import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bioauth._keys import bch
from bioauth._keys.binding import bind, recover
from bioauth._keys.biohash import allowed_errors, biometric_hash
from bioauth.internal.arrays import unit

SECRET = bytes(range(32))
seeds = st.integers(0, 2**32)


def noisy_codeword(seed, count):
    random = np.random.default_rng(seed)
    errors = random.permutation(bch.LENGTH) < count
    return bch.encode(random.random(bch.MESSAGE_BITS) < 0.5) ^ errors, errors


def pair_at(cosine, size=32, seed=0):
    first, other = unit(np.random.default_rng(seed).normal(size=(2, size)))
    across = unit(other - first * (first @ other))
    return first, cosine * first + math.sqrt(1 - cosine**2) * across


@given(seeds, st.integers(0, bch.RADIUS) | st.just(bch.RADIUS))
def test_the_code_corrects_up_to_its_radius(seed, count):
    word, errors = noisy_codeword(seed, count)
    assert np.array_equal(bch.find_errors(word), errors)


@given(seeds, st.integers(bch.RADIUS + 1, 300) | st.just(bch.RADIUS + 1))
def test_the_code_gives_up_past_its_radius(seed, count):
    assert bch.find_errors(noisy_codeword(seed, count)[0]) is None


@pytest.mark.parametrize("start", [0, 200, bch.LENGTH - bch.RADIUS])
def test_the_code_corrects_a_burst(start):
    burst = np.zeros(bch.LENGTH, dtype=bool)
    burst[start : start + bch.RADIUS] = True
    assert np.array_equal(bch.find_errors(burst), burst)


@given(seeds, st.integers(2, 100), st.floats(0.7, 1), st.floats(0.6, 1))
def test_the_key_comes_back_exactly_when_few_enough_bits_differ(seed, size, cosine, threshold):
    enrolled, probe = pair_at(cosine, size, seed)
    helper, key = bind(enrolled, SECRET)
    hashes = [biometric_hash(embedding, SECRET, helper.salt) for embedding in (enrolled, probe)]
    differing = int(np.sum(hashes[0] ^ hashes[1]))

    found = recover(helper, probe, SECRET, threshold)

    if differing <= allowed_errors(threshold):
        assert (found.key, found.errors) == (key, differing)
    else:
        assert found is None


def test_the_threshold_is_exact_to_the_bit():
    enrolled, probe = pair_at(0.95)
    helper, _ = bind(enrolled, SECRET)
    errors = recover(helper, probe, SECRET, 0.8).errors
    assert recover(helper, probe, SECRET, math.cos((errors + 0.5) * math.pi / 511))
    assert not recover(helper, probe, SECRET, math.cos((errors - 0.5) * math.pi / 511))


def test_a_threshold_beyond_the_code_errs_on_the_strict_side():
    assert allowed_errors(0.5) == allowed_errors(0.776) == bch.RADIUS
    assert allowed_errors(0.78) < bch.RADIUS


def test_bit_counts_follow_the_angle_and_scatter_less_than_independent_bits():
    first, second = pair_at(0.85, size=64)
    salts = [number.to_bytes(16) for number in range(1500)]
    counts = [
        np.sum(biometric_hash(first, SECRET, salt) ^ biometric_hash(second, SECRET, salt))
        for salt in salts
    ]
    share = math.acos(0.85) / math.pi
    assert np.mean(counts) == pytest.approx(511 * share, abs=1.5)
    assert np.std(counts) < 0.95 * math.sqrt(511 * share * (1 - share))


def test_the_right_embedding_is_useless_without_the_secret():
    embedding, _ = pair_at(1)
    helper, _ = bind(embedding, SECRET)
    assert recover(helper, embedding, bytes(32), 0.8) is None


def test_helper_data_aimed_at_a_strangers_hash_releases_nothing():
    wearer, stranger = pair_at(0.0)
    helper, _ = bind(wearer, SECRET)
    aimed = np.packbits(biometric_hash(stranger, SECRET, helper.salt)).tobytes()
    assert recover(replace(helper, offset=aimed), stranger, SECRET, 0.8) is None


def test_a_second_template_releases_the_same_key():
    first, second = pair_at(0.0)
    _, key = bind(first, SECRET)
    helper, _ = bind(second, SECRET, key)
    assert recover(helper, second, SECRET, 0.9).key == key


def test_two_bindings_of_one_embedding_are_unrelated():
    embedding, _ = pair_at(1)
    (first, first_key), (second, second_key) = bind(embedding, SECRET), bind(embedding, SECRET)
    offsets = [np.unpackbits(np.frombuffer(h.offset, np.uint8), count=511) for h in (first, second)]
    assert first_key != second_key
    # Under a shared projection, the offsets would differ by a codeword.
    assert bch.find_errors(offsets[0] != offsets[1]) is None


def test_the_offset_hides_the_hash_behind_a_fresh_codeword():
    embedding, _ = pair_at(1)
    codewords = set()
    for _ in range(3):
        helper, _ = bind(embedding, SECRET)
        bits = np.packbits(biometric_hash(embedding, SECRET, helper.salt))
        codewords.add((bits ^ np.frombuffer(helper.offset, np.uint8)).tobytes())
    assert len(codewords) == 3
