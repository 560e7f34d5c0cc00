"""Hashing of the public frozen dataclasses."""

from dataclasses import replace

import pytest

import sysid_sparse as sid
from support.hidden_models import PROCESS_MODEL
from sysid_sparse.equations.noise_model import Disturbance
from sysid_sparse.equations.trained_range import TrainedRange
from sysid_sparse.kernels.functions import Gaussian
from sysid_sparse.model.metadata import HeldOut, Provenance, Support, Uncertainty

# Each factory returns equal objects for equal arguments, and unequal objects otherwise.
FACTORIES = {
    "lags_list": lambda n: sid.Lags(y=[1, 1 + n]),
    "lags_dict": lambda n: sid.Lags(y={"y": [n]}, u={"a": 2, "b": [0]}, delay={"a": 3}),
    "known_signs": lambda n: sid.Known(signs={("y", "u"): 3 - 2 * n}),
    "known_limits": lambda n: sid.Known(limits={"y": [None, n]}),
    "known_steady": lambda n: sid.Known(steady=[{"u": 0, "y": n}], integrating=["y"]),
    "expansion": lambda n: sid.KernelExpansion(Gaussian(), [[1.0, n]], [2.0], features=["a", "b"]),
    "equation": lambda n: replace(PROCESS_MODEL.hidden[0], meaning=str(n)),
    "disturbance": lambda n: Disturbance([0.5], [0.1 * n], 1.0),
    "trained_range": lambda n: TrainedRange([0], [n], [0.5]),
    "support": lambda n: Support([n], [0], 10),
    "held_out": lambda n: HeldOut([n], [2], [3], [4], [0.9], [[5]]),
    "uncertainty": lambda n: Uncertainty([[[n, 0]]], 5.0, [0.1]),
    "provenance": lambda n: Provenance("1.0", [f"seed={n}"]),
    "model": lambda n: replace(PROCESS_MODEL, disturbances=[Disturbance((), (), n)]),
}


@pytest.mark.parametrize("name", FACTORIES)
def test_equal_objects_hash_equally_and_unequal_objects_differ(name):
    create = FACTORIES[name]
    assert create(1) == create(1) != create(2)
    assert hash(create(1)) == hash(create(1)) != hash(create(2))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (sid.Lags(u={"a": [2, 1], "b": 1}), sid.Lags(u={"b": 1, "a": range(1, 3)})),
        (
            sid.Known(steady=[{"u": 0, "y": 1}]),
            sid.Known(steady=({"y": 1.0, "u": -0.0},)),
        ),
        (
            sid.KernelExpansion(Gaussian(), [[0.0]], [1]),
            sid.KernelExpansion(Gaussian(), [[-0.0]], [1.0]),
        ),
    ],
    ids=["lags", "known", "expansion"],
)
def test_hash_ignores_key_order_and_sign_of_zero(first, second):
    assert len({first, second}) == 1


def test_lags_exposes_lists_and_dicts():
    lags = sid.Lags(y=(2, 1), u={"a": range(2)}, delay={"a": 3})
    assert (lags.y, lags.u, lags.delay) == ([1, 2], {"a": [0, 1]}, {"a": 3})
    assert repr(lags) == "Lags(y=[1, 2], u={'a': [0, 1]}, delay={'a': 3})"
