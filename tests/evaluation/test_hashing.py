import tracemalloc

import numpy as np
import pyarrow as pa

from reco.evaluation.holdout import hashes, mixed


def splitmix64(value):
    value = (value + 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


def test_the_mixer_is_splitmix64():
    assert mixed(np.zeros(1, np.uint64))[0] == splitmix64(0) == 0xE220A8397B1DCDAF


def test_text_hashes_do_not_depend_on_blocks():
    random = np.random.default_rng(0)
    keys = [random.bytes(length) for length in [3, 0, 40_000, *random.integers(300, size=400)]]
    expected = [
        splitmix64(sum(splitmix64(at << 8 | byte) for at, byte in enumerate(key))) for key in keys
    ]
    assert hashes(pa.array(keys, pa.large_binary())[1:]).tolist() == expected[1:]


def test_hashing_takes_less_memory_than_the_keys():
    keys = pa.array([b"%200d" % number for number in range(50_000)], pa.large_binary())
    tracemalloc.start()
    hashes(keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < keys.nbytes / 2
