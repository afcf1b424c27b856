"""The neutral policy: what a framework does between an observation and an action. It knows nothing of Unity."""

from bridge.policy.heads import Continuous, Discrete, Head
from bridge.policy.inputs import Input
from bridge.policy.network import Network
from bridge.policy.policy import Policy, Reference

__all__ = ["Continuous", "Discrete", "Head", "Input", "Network", "Policy", "Reference"]
