"""What stood between the game and the policy in training, put into the policy whatever its source.

A profile lists wrappers as data, and `live` reads the same list from an environment. `shapes` follows observations
through a list, and `listed` turns it into steps. `around` does all that for one conversion.
"""
