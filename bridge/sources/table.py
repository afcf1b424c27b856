"""Old names, until every source has left them."""

from bridge.checkpoints.contents import Contents as Contents
from bridge.profile.frameworks import FRAMEWORKS as FRAMEWORKS
from bridge.profile.frameworks import Framework as Framework
