"""A Dict space sorts its keys as text, and Unity numbers its sensors."""

import pytest

from bridge.builder.observations import ObservationAdapter
from bridge.policy import Input
from bridge.profile import Observation


def fed_by(pattern, count, sensors=None):
    """The key that each sensor feeds, and the codes of the findings."""
    inputs = [Input((3,), key) for key in sorted(pattern.format(number) for number in range(count))]
    adapter = ObservationAdapter(inputs, sensors)
    keys = {link.sensors[0]: inputs[link.inputs[0]].key for link in adapter.links}
    return [keys[sensor] for sensor in range(count)], [finding.code for finding in adapter.findings]


@pytest.mark.parametrize("pattern", ["obs_{}", "obs{}", "{}", "agent.obs_{}"])
def test_keys_that_are_unitys_numbers_get_those_sensors(pattern):
    in_order = [pattern.format(number) for number in range(12)]
    assert fed_by(pattern, 12) == (in_order, [])
    assert fed_by(pattern, 12, [Observation(shape=[3])] * 12)[0] == in_order


def test_other_numbered_keys_are_doubted_only_where_the_two_orders_differ():
    assert fed_by("ray{}", 12)[1] == ["sensor-order-assumed"]
    assert fed_by("ray{}", 10)[1] == fed_by("ray{:02}", 12)[1] == []
