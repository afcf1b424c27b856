"""Image sensors that give a trainer other values than they give a model in the game."""

from bridge.behavior import Behavior
from bridge.findings import Finding


def check_image_sensors(agent: Behavior) -> list[Finding]:
    """Warn of each Grid Sensor that has one tag and PNG compression."""
    findings = []
    for sensor in agent.sensors:
        if sensor.compressed and sensor.is_one_channel_grid:
            message = (
                f"The {sensor} is a Grid Sensor with one tag and PNG compression. It fills only the red plane, and "
                "mlagents-envs averages all three, so a policy trained through it saw 1/3 where the game gives 1. If "
                "it was trained that way, set the sensor's compression to None and train again, or convert with "
                "`range: [0, 0.333333]` for this entry of `observations`."
            )
            findings.append(Finding("grid-one-tag", "warning", message))
    return findings
