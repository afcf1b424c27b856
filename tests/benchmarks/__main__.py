"""Runs ours and the baseline in turn, and prints ratios against their goals. Name rows to run only those.

python dev.py bench [one] [batch] [release] [check] [model] [networks] [validation] [envs] [size]
"""

import functools
import io
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import onnx
import torch

import bridge
from bridge.demo import demo_profile
from tests.benchmarks import checkpoints, env_steps, validation_loop
from tests.benchmarks import networks as hard_networks
from tests.benchmarks.inference import seconds_a_decision
from tests.benchmarks.processes import in_turn
from tests.command import COMMAND
from tests.lowering.harness import trained
from tests.paths import ROOT, SHARED
from tests.sweeps import rllib_variant, sb3_variant

UNITYS_MODEL = SHARED / "unity/assets/3.0.0/3DBall.onnx"
FRAMEWORKS = ("rllib", "sb3")
RELEASE = "06c02c0"


def row(work, ratio, detail, *, least=None, most=None):
    met = ratio >= least if least else ratio <= most
    goal = f"at least {least:.3g}" if least else f"at most {most:.3g}"
    print(f"| {work} | {ratio:.3g} | {goal} | {'met' if met else 'MISSED'} | {detail} |", flush=True)


@functools.cache
def saved(folder, framework):
    return checkpoints.save_sb3(folder / "ppo.zip") if framework == "sb3" else checkpoints.save_rllib(folder / "ppo")


def baseline(folder, framework):
    script = Path(__file__).with_name(f"baseline_{framework}.py")
    return [sys.executable, script, saved(folder, framework), folder / "baseline.onnx"]


def convert(checkpoint, output, *more):
    return [*COMMAND, "convert", checkpoint, "-o", output, *more]


def one(folder):
    for framework in FRAMEWORKS:
        commands = convert(saved(folder, framework), folder / "m.onnx"), [*COMMAND, "--help"]
        ours, helps, theirs = in_turn(*commands, baseline(folder, framework))
        row(
            f"One conversion, {framework}: speed",
            theirs.seconds / ours.seconds,
            f"{ours}; baseline {theirs}",
            least=1.3,
        )
        row(f"One conversion, {framework}: memory", ours.mib / theirs.mib, "", most=1)
        row(f"`--help` against the {framework} baseline", helps.seconds / theirs.seconds, helps, most=0.1)


@functools.cache
def sweep(folder, framework, count):
    """A folder of `count` distinct checkpoints."""
    vary, suffix = (sb3_variant, ".zip") if framework == "sb3" else (rllib_variant, "")
    for seed in range(count):
        vary(folder / f"{framework}{count}/checkpoint_{seed:06}{suffix}", seed, saved(folder, framework))
    return folder / f"{framework}{count}"


def batch(folder):
    for framework in FRAMEWORKS:
        few = convert(sweep(folder, framework, 100), folder / f"out-{framework}100")
        many = convert(sweep(folder, framework, 1000), folder / f"out-{framework}1000")
        hundred, theirs = in_turn([*few, "--force"], baseline(folder, framework), rounds=3, workers=True)
        (again,) = in_turn(few)
        (thousand,) = in_turn([*many, "--force"], rounds=1, workers=True)
        speed = 100 * theirs.seconds / hundred.seconds
        row(f"100 checkpoints, {framework}: speed", speed, f"{hundred}; baseline {theirs.seconds:.2f} s each", least=40)
        row(f"1,000 against 100, {framework}: time", thousand.seconds / hundred.seconds, thousand, most=11)
        row(f"1,000 against 100, {framework}: memory", thousand.mib / hundred.mib, "", most=1.2)
        row(f"100 unchanged against one baseline, {framework}", again.seconds / theirs.seconds, again, most=1 / 3)


def release(folder):
    """This checkout against release 0.1.0, which is taken from the git history."""
    archive = subprocess.check_output(["git", "archive", "--format=zip", RELEASE, "bridge"], cwd=ROOT)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder / "release")
    in_release = ["env", "-C", folder / "release", f"PYTHONPATH={folder / 'release'}"]
    for framework in FRAMEWORKS:
        command = convert(saved(folder, framework), folder / "m.onnx")
        now, then = in_turn(command, [*in_release, *command], rounds=7)
        row(f"One conversion against 0.1.0, {framework}: time", now.seconds / then.seconds, f"{now}; {then}", most=1)
        row(f"One conversion against 0.1.0, {framework}: memory", now.mib / then.mib, "", most=1)
        command = convert(sweep(folder, framework, 100), folder / f"out-{framework}100", "--force")
        now, then = in_turn(command, [*in_release, *command])
        detail = f"{now.seconds:.2f} s; {then.seconds:.2f} s"
        row(f"100 checkpoints against 0.1.0, {framework}: time", now.seconds / then.seconds, detail, most=0.7)


def check(folder):
    model = bridge.convert(saved(folder, "sb3"), folder / "m.onnx").output
    ours, imports = in_turn([*COMMAND, "check", model], [sys.executable, "-c", "import onnx, onnxruntime"], rounds=15)
    row(
        "`check` against importing onnx and onnxruntime", ours.seconds / imports.seconds, f"{ours}; {imports}", most=1.5
    )


def model(folder):
    if not UNITYS_MODEL.is_file():
        print(f"| The exported model | | | not run | Unity's 3DBall.onnx is not at {UNITYS_MODEL} |")
        return
    ours = bridge.convert(
        checkpoints.save_sb3(folder / "swish.zip", activation=torch.nn.SiLU), folder / "m.onnx"
    ).output
    weights = sum(onnx.numpy_helper.to_array(one).size for one in onnx.load(ours).graph.initializer)
    row(
        "Numbers in the file against the actor's weights", weights / (9 * 128 + 129 * 128 + 130 * 2), weights, most=1.01
    )
    for agents in (12, 512):
        mine, unitys = seconds_a_decision([ours, UNITYS_MODEL], agents)
        detail = f"{mine * 1e6:.0f} µs; Unity's {unitys * 1e6:.0f} µs"
        row(f"A decision for {agents} agents against Unity's 3DBall.onnx", mine / unitys, detail, most=1.1)


def networks(folder):
    """Networks that move data, against torch's plain export of each, and what converting attention takes."""
    ours, plain = folder / "m.onnx", folder / "plain.onnx"
    for network in (*hard_networks.NETWORKS, hard_networks.embedding):
        for scale in (1, 10):
            torch.manual_seed(0)
            module, shape = network(scale)
            hard_networks.convert(trained(module), shape, ours)
            hard_networks.export_plainly(module, shape, plain)
            mine, theirs = seconds_a_decision([ours, plain], 12, rounds=200 // scale, calls=1)
            name = f"{network.__name__.replace('_', ' ')}, size {scale}"
            detail = f"{mine * 1e6:.0f} µs; plain {theirs * 1e6:.0f} µs"
            if network is hard_networks.embedding:
                print(f"| {name}: decision | {mine / theirs:.3g} | | | {detail} |")
            else:
                row(f"{name}: decision", mine / theirs, detail, most=3)
            size, plain_size = ours.stat().st_size, plain.stat().st_size
            row(f"{name}: file", size / plain_size, f"{size:,} bytes", most=1.5 + 50_000 / plain_size)
    pair = hard_networks.transformer(1, entities=64), hard_networks.nature_cnn(1)
    seconds = [], []
    for _ in range(5):
        for (module, shape), own in zip(pair, seconds, strict=True):
            start = time.perf_counter()
            hard_networks.convert(module, shape, ours)
            own.append(time.perf_counter() - start)
    transformer, cnn = map(statistics.median, seconds)
    detail = f"{transformer:.2f} s; {cnn:.2f} s"
    row("Converting two transformer layers over 64 entities against a Nature CNN", transformer / cnn, detail, most=3)


def validation(folder):
    checkpoint = demo_profile().with_suffix("") / "checkpoint"
    ours, bare = validation_loop.measure(Path(bridge.convert(checkpoint, folder / "m.onnx").output))
    row("Validation against a bare loop: steps a second", ours / bare, f"{ours:.0f}; bare {bare:.0f}", least=0.8)


def envs(folder):
    for name, (ours, bare) in env_steps.measure().items():
        detail = f"{ours * 1e6:.0f} µs; bare {bare * 1e6:.0f} µs"
        row(f"A step of `{name}` against a bare loop", ours / bare, detail, most=1.1)


def size(folder):
    imports = [sys.executable, "-c", "import os, bridge.cli.commands, bridge.batch.preload; os._exit(0)"]
    policies = [checkpoints.save_sb3(folder / f"{width}.zip", width) for width in (1409, 4467)]
    floor, small, large = in_turn(imports, *(convert(path, folder / "m.onnx") for path in policies))
    growth = (large.seconds - floor.seconds) / (small.seconds - floor.seconds)
    row("20 million weights against 2: time", growth, f"{large}; {small}; imports {floor}", most=12)
    row("20 million weights against 2: memory", (large.mib - floor.mib) / (small.mib - floor.mib), "", most=12)


ROWS = {work.__name__: work for work in (one, batch, release, check, model, networks, validation, envs, size)}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(ROWS):
        sys.exit(__doc__)
    print("| Work | Ratio | Goal | | Measured |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ROWS:
            ROWS[name](Path(scratch))
