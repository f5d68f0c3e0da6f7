"""A fixed sample of the long runs."""

import collections
import random
import zlib

import aliasing_programs
import generated
import harness_cases
import pytest
import random_attention
import random_decoding
import random_formulas
import random_loops
import random_pallas
import random_programs
import random_quantised
import random_tiles
import runner

HOST_GROUPS = {"eig", "eigh", "svd"}
KNOWN_MISSES = {
    (random_attention, 23): "on some processors, the order of a sum costs 10 roundings in float32",
    (random_formulas, 21): "a z-loss of 1e12 leaves the label's own term less than a rounding",
}


def _sample():
    """One harness of each group, and more of a large group."""
    groups = collections.defaultdict(list)
    for name in sorted(harness_cases.HARNESSES, key=lambda name: zlib.crc32(name.encode())):
        if not runner.cause_of("harnesses", name):
            groups[harness_cases.HARNESSES[name].group_name].append(name)
    return sorted(name for names in groups.values() for name in names[::100])


@pytest.fixture(scope="module")
def answers():
    return {}


@pytest.mark.never_sampled
@pytest.mark.parametrize("name", _sample())
def test_harness(fusion, answers, name):
    harness = harness_cases.HARNESSES[name]
    if name not in answers:
        answers[name] = harness_cases.run_on("cpu", harness)
    host_ops = harness_cases.check(harness, answers[name])
    assert not host_ops or harness.group_name in HOST_GROUPS


def test_random_programs():
    random_programs.search(examples=25, seed=0)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("family", [random_tiles, random_loops, random_pallas])
def test_random_kernels(family, seed, fused):
    family.run(seed)


@pytest.mark.parametrize("first", [0, 25, 50])
def test_aliasing_programs(first):
    for seed in range(first, first + 25):
        aliasing_programs.compare(seed)


@pytest.mark.never_sampled
@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize(
    "family", [random_attention, random_decoding, random_quantised, random_formulas]
)
def test_formulas_keep_the_rule(family, seed, request):
    if cause := KNOWN_MISSES.get((family, seed)):
        request.applymarker(pytest.mark.xfail(reason=cause, raises=AssertionError, strict=False))
    generated.compare(family.generate(random.Random(seed)))
