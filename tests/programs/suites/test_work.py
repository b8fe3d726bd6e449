"""The test module `suites` says what the cases are for."""

import os

import pytest

EXTRA = int(os.environ.get("PLANTED", "0"))


def spin(rounds):
    total = 0
    for number in range(rounds):
        total = (total * 31 + number) & 0xFFFF
    return total


def planted(rounds):
    total = 0
    for number in range(rounds):
        total = (total * 33 + number) & 0xFFFF
    return total


def test_small(benchmark):
    assert benchmark(lambda: (spin(1000), planted(EXTRA)))[0] == spin(1000)


@pytest.mark.parametrize("rounds", [10000])
def test_large(benchmark, rounds):
    benchmark(spin, rounds=rounds)


def test_prepared(benchmark):
    benchmark.pedantic(spin, setup=lambda: ((1000 + 0 * spin(20000),), {}), rounds=10)


@pytest.mark.skip
def test_skipped(benchmark):
    benchmark(spin, 1)


def test_without_a_benchmark():
    assert spin(0) == 0
