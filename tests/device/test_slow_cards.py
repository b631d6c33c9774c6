"""`auto` goes by the card's measured float64 rate."""

from importlib import import_module

import pytest

from fastreg import backends
from fastreg.backends import Workload

from . import counted

# Multiply-adds in a second, from their makers' peak figures.
T4, L4, RTX_4090, A100 = 0.127e12, 0.236e12, 0.645e12, 9.75e12
WIDE, ITERATED = Workload(10**7, 1000), Workload(10**9, 20, passes=10)


@pytest.fixture
def card_of(stand_in, monkeypatch, request):
    monkeypatch.delenv("FASTREG_BACKEND")
    cuda = import_module("fastreg.backends.cuda")
    monkeypatch.setattr(cuda, "_TIMED_SIDE", 16)
    cuda._measured_rate.cache_clear()
    request.addfinalizer(cuda._measured_rate.cache_clear)
    return lambda rate: monkeypatch.setattr(stand_in.card, "float64_rate", rate)


@pytest.mark.parametrize("work", [WIDE, ITERATED], ids=["wide", "iterated"])
@pytest.mark.parametrize(
    ("rate", "threads", "name"),
    [
        (T4, 16, "cpu"),
        (T4, 2, "cuda"),
        (L4, 16, "cpu"),
        (RTX_4090, 64, "cpu"),
        (RTX_4090, 8, "cuda"),
        (A100, 64, "cuda"),
    ],
)
def test_a_card_is_chosen_only_where_it_beats_the_cores(card_of, work, rate, threads, name):
    card_of(rate)
    backend, reason = backends.choose("auto", work, threads)
    assert backend.name == name and ("too slow in float64" in reason) == (name == "cpu")


def test_a_slow_card_is_used_if_it_is_asked_for_or_holds_the_data(card_of):
    card_of(T4)
    assert backends.choose("cuda", WIDE, 16)[0].name == "cuda"
    assert backends.choose("auto", Workload(10**7, 1000, device=0), 16)[0].name == "cuda"


def test_the_rate_is_measured_once(card_of, stand_in):
    card_of(A100)
    assert counted(stand_in, lambda: backends.choose("auto", WIDE, 16)).launches == 0
