"""Seeded damage to real files. MUTATIONS=5000 in the environment makes a longer fuzz of the same tests."""

import os
import random


def rounds(usual: int):
    return range(int(os.environ.get("MUTATIONS", usual)))


def mutations(data: bytes, count: int = 150, seed: int = 0):
    chance = random.Random(seed)
    for _ in rounds(count):
        changed = bytearray(data)
        for _ in range(chance.choice([1, 1, 2, 5])):
            at, other, length = chance.randrange(len(changed)), chance.randrange(len(changed)), chance.randint(1, 12)
            match chance.randrange(5):
                case 0:
                    changed[at] = chance.randrange(256)
                case 1:
                    changed[at] = changed[other]
                case 2:
                    changed[at:at] = changed[other : other + length]
                case 3:
                    del changed[at + 1 : at + 1 + length]
                case 4 if chance.random() < 0.3:
                    del changed[at + 1 :]
        yield bytes(changed)
