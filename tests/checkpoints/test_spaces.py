import copy
import pickle

import cloudpickle
import numpy as np
import pytest
import tree
from gymnasium import spaces

from bridge.checkpoints.pickles import load_pickle
from bridge.checkpoints.spaces import DiscreteSpace, MultiBinarySpace, flat_size, leaves, read_space
from bridge.errors import UnsupportedError

BOX = spaces.Box(np.float32([-1, 0]), np.float32([2, np.inf]))
PAIR = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])])
SPACE = spaces.Dict([("speed", BOX), ("pair", PAIR), ("lamps", spaces.MultiBinary(5))])


@pytest.mark.parametrize("space", [SPACE, load_pickle(pickle.dumps(SPACE), "test")], ids=["live", "pickled"])
def test_a_space_is_read_whole_and_in_its_own_order(space):
    read = read_space(space, "test")
    found = leaves(read)
    assert list(found) == ["speed", "pair.0", "pair.1", "lamps"]
    assert list(leaves(read, sort=True)) == ["lamps", "pair.0", "pair.1", "speed"]
    assert (found["speed"].low.tolist(), found["speed"].high.tolist()) == ([-1, 0], [2, np.inf])
    assert list(found.values())[1:] == [
        DiscreteSpace((3,), (-1,), False),
        DiscreteSpace((2, 4), (0, 0), True),
        MultiBinarySpace((5,)),
    ]
    assert flat_size(read) == spaces.flatdim(SPACE)


def test_a_space_that_unity_lacks_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="Text space"):
        read_space(spaces.Text(4), "test")


@pytest.mark.parametrize("space", [SPACE, PAIR, *PAIR, BOX, SPACE["lamps"]], ids=lambda space: type(space).__name__)
def test_a_pickled_subclass_is_read_as_its_base(space):
    own = copy.copy(space)
    own.__class__ = type("Own", (type(space),), {})
    assert repr(read_space(load_pickle(cloudpickle.dumps(own), "test"), "test")) == repr(read_space(space, "test"))


@pytest.mark.parametrize("keys", [(10, 2, 1), ("10", "2", "1")])
def test_keys_sort_as_they_do_for_the_library_that_rllib_flattens_with(keys):
    space = spaces.Dict([(key, spaces.Discrete(2)) for key in keys])
    assert list(leaves(read_space(space, ""), sort=True)) == tree.flatten({key: str(key) for key in keys})
