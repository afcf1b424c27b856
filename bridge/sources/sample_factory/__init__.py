"""Sample Factory 2's experiments.

`find` tells what a path holds, and `saved` reads it into a `SavedExperiment`. `load` builds its network from
`encoders`, and puts the steps of `observations` ahead of that and the heads of `actions` after it.
"""
