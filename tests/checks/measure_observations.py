"""How often the comparison of observations warns, rightly and wrongly: `python -m tests.checks.measure_observations`.

Six games are played by a scripted controller that acts at random never, half the time or always. Each player's
statistics, their mix, and two short recordings stand for training; each player then stands for the game.
"""

import collections
import itertools

import gymnasium
import numpy as np

from tests.checks.test_observations import PLAYERS, compare, played, statistics


def swing_up(observation):
    cos, sin, speed = observation
    if cos > 0.85:
        return [np.clip(-10 * np.arctan2(sin, cos) - 2 * speed, -2, 2)]
    return [np.clip(-speed * (speed**2 / 2 + 15 * (cos - 1)), -2, 2)]


CONTROLLERS = {
    "CartPole-v1": lambda observation: int(observation @ [0.1, 0.5, 10, 2] > 0),
    "Pendulum-v1": swing_up,
    "MountainCar-v0": lambda observation: 2 * int(observation[1] > 0),
    "MountainCarContinuous-v0": lambda observation: [np.sign(observation[1]) or 1.0],
    "Acrobot-v1": lambda observation: 2 * int(observation[5] > 0),
}


def play(game, player, seed, steps=2000):
    if game == "balance":
        return played(player, seed, steps // 4).reshape(-1, 4, 8).swapaxes(0, 1).reshape(-1, 8)
    env, random, rows = gymnasium.make(game), np.random.default_rng(seed), []
    env.action_space.seed(seed)
    observation, _ = env.reset(seed=seed)
    for _ in range(steps):
        rows.append(observation)
        action = env.action_space.sample() if random.random() < PLAYERS[player] else CONTROLLERS[game](observation)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
    return np.array(rows, float)


def faults(rows):
    for factor in (100, 10, 0.1, 0.01):
        yield f"all values times {factor}", rows * factor
    columns = np.arange(rows.shape[1])
    for index in columns:
        yield "one value in degrees", np.where(columns == index, np.degrees(rows), rows)
    for first, second in itertools.combinations(columns, 2):
        order = columns.copy()
        order[[first, second]] = second, first
        yield "two values swapped", rows[:, order]


def main():
    warned = collections.defaultdict(list)
    for game in ("balance", *CONTROLLERS):
        trained = {player: play(game, player, 100) for player in PLAYERS}
        mixed = statistics(np.concatenate(list(trained.values())))
        trainings = [mixed, *map(statistics, trained.values())]
        trainings += [statistics(trained["good"][:100], "recording"), statistics(trained["random"][:16], "recording")]
        for player in PLAYERS:
            samples = [play(game, player, 101)[::8], play(game, player, 102, 200), play(game, player, 103, 120)[:30]]
            for training, rows in itertools.product(trainings, samples):
                warned["no fault"].append(bool(compare(training, rows)[0]))
            for fault, rows in faults(samples[0]):
                warned[fault].append(bool(compare(mixed, rows)[0]))
    for fault, outcomes in warned.items():
        print(f"{fault}: {sum(outcomes)} warnings in {len(outcomes)}")


if __name__ == "__main__":
    main()
