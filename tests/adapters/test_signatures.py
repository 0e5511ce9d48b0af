"""The cores' Ed25519, held to RFC 8032 and to `cryptography`."""

import hashlib
import random
from itertools import product

import numpy as np
import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from benchmarks.replay import Call, Recorder, replay

P = 2**255 - 19
ORDER = 2**252 + 27742317777372353535851937790883648493
SIGN = 2**255  # the bit of a point that says whether x is odd
ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826  # a point's y
# The identity, the points of order 2, 4 and 8, and other spellings of the first and the third.
SMALL_ORDER = (1, P - 1, 0, ORDER_8, 1 + SIGN, 1 + P, P)

# From section 7.1: the tests 1, 2, 3 and SHA(abc). Each is a key, a signature and a message.
RFC_8032 = [
    (
        "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a",
        "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
        "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b",
        "",
    ),
    (
        "3d4017c3e843895a92b70aa74d1b7ebc9c982ccf2ec4968cc0cd55f12af4660c",
        "92a009a9f0d4cab8720e820b5f642540a2b27b5416503f8fb3762223ebdb69da"
        "085ac1e43e15996e458f3613d0f11d8c387b2eaeb4302aeeb00d291612bb0c00",
        "72",
    ),
    (
        "fc51cd8e6218a1a38da47ed00230f0580816ed13ba3303ac5deb911548908025",
        "6291d657deec24024827e69c3abe01a30ce548a284743a445e3680d7db5ac3ac"
        "18ff9b538d16f290ae67f760984dc6594a7c15e9716ed28dc027beceea1ec40a",
        "af82",
    ),
    (
        "ec172b93ad5e563bf4932c70e1245034c35467ef2efd4d64ebf819683467e2bf",
        "dc2a4459e7369633a52b1bf277839a00201009a3efbf3ecb69bea2186c26b589"
        "09351fc9ac90b3ecfdfbc7c66431e0303dca179c138ac17ad9bef1177331a704",
        hashlib.sha512(b"abc").hexdigest(),
    ),
]


@pytest.fixture(params=["C++", "C#"])
def core(request, cores):
    """The C interface checks signatures only as a part of a load."""
    return cores(request.param)


def in_core(core, cases):
    recorder = Recorder()
    for case in cases:
        recorder.note(Call.verify, *(np.frombuffer(part, np.uint8) for part in case))
    return [line == "valid" for line in replay(core, recorder)]


def in_cryptography(key, signature, message):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except (InvalidSignature, ValueError):
        return False
    return True


def encoded(number):
    return number.to_bytes(32, "little")


def random_cases(rng):
    """A true signature, and then each way of altering it."""

    def flipped(part):
        bit = 1 << rng.randrange(8 * len(part))
        return (int.from_bytes(part) ^ bit).to_bytes(len(part))

    secret = Ed25519PrivateKey.from_private_bytes(rng.randbytes(32))
    key, message = secret.public_key().public_bytes_raw(), rng.randbytes(rng.randrange(1, 400))
    signature = secret.sign(message)
    r, s = signature[:32], signature[32:]
    yield key, signature, message
    yield key, signature, flipped(message)
    for other in (flipped(key), key[:-1], key + b"\0", b""):
        yield other, signature, message
    unreduced = r + encoded(int.from_bytes(s, "little") + ORDER)
    for other in (
        flipped(r) + s,
        r + flipped(s),
        unreduced,
        signature[:-1],
        signature + b"\0",
        b"",
    ):
        yield key, other, message


def test_it_accepts_the_vectors_of_rfc_8032(core):
    assert in_core(core, [map(bytes.fromhex, one) for one in RFC_8032]) == [True] * 4


def test_it_agrees_with_cryptography_on_random_and_altered_signatures(core):
    cases = [case for seed in range(8) for case in random_cases(random.Random(seed))]
    expected = [in_cryptography(*case) for case in cases]
    assert (in_core(core, cases), sum(expected)) == (expected, 8)


def test_it_agrees_with_cryptography_on_small_order_and_non_canonical_points(core):
    cases = [
        (encoded(key), encoded(r) + encoded(s), b"troll")
        for key, r, s in [*product(SMALL_ORDER, SMALL_ORDER, [0]), (1, 1, ORDER), (2, 1, 0)]
    ]
    expected = [in_cryptography(*case) for case in cases]
    assert (in_core(core, cases), set(expected)) == (expected, {True, False})
