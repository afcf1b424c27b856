"""Stable-Baselines3 and sb3-contrib, from files or alive.

`find` tells what a path holds, and `saved` reads it into a `SavedModel`, as `live_policy` does an object. `extractors`,
`actor` or `custom` builds its network, and `assemble` puts the steps of `observations` ahead of that and the head of
`actions` after it. `pairing` finds the model's VecNormalize file, and `wrappers` bakes that in.
"""
