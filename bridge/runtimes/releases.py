"""The releases of the ML-Agents package, the engine that each asks for, and Unity's version numbers."""

import re

MLAGENTS = "com.unity.ml-agents"
BARRACUDA = "com.unity.barracuda"
SENTIS = "com.unity.sentis"
INFERENCE_ENGINE = "com.unity.ai.inference"
ENGINES = (BARRACUDA, SENTIS, INFERENCE_ENGINE)
ENGINE_OF_MAJOR = {2: BARRACUDA, 3: SENTIS, 4: INFERENCE_ENGINE}

VERSION = r"\d{1,6}(?:\.\d{1,6}){0,2}(?:-[a-z][a-z0-9.]*)?"
FIRST_WITH_SWITCH = (2, 2)  # The Deterministic Inference box.

# The lowest version of its engine that each release takes, from its package.json or the changelog.
MINIMUM_ENGINE = {
    "2.0.0-exp.1": "1.4.0-preview",
    "2.0.0-pre.3": "2.0.0-pre.3",
    "2.0.0": "2.0.0",
    "2.0.1": "2.0.0",
    "2.0.2": "2.0.0",
    "2.1.0-exp.1": "2.0.0-pre.3",
    "2.2.1-exp.1": "2.3.1-preview",
    "2.3.0-exp.2": "3.0.0",
    "2.3.0-exp.3": "3.0.0",
    "3.0.0-exp.1": "1.2.0-exp.2",
    "3.0.0": "2.1.0",
    "4.0.0": "2.2.1",
    "4.0.1": "2.4.1",
    "4.0.2": "2.5.0",
    "4.0.3": "2.6.1",
}
# Until 4.0.0 came out, the development branch called itself 3.0.0 but used Inference Engine. Projects are still on it.
OTHER_ENGINE = {"3.0.0": (INFERENCE_ENGINE, "2.2.1")}
_GITHUB_RELEASES = {
    17: "2.0.0-exp.1",
    18: "2.1.0-exp.1",
    19: "2.2.1-exp.1",
    20: "2.3.0-exp.3",
    21: "3.0.0-exp.1",
    22: "3.0.0",
    23: "4.0.0",
}


def version_numbers(version: str) -> tuple[int, ...]:
    """(2, 3, 0) for 2.3.0-exp.3, and () if the version is not known."""
    return tuple(map(int, re.findall(r"\d{1,9}", version.partition("-")[0])[:3]))


def version_order(version: str) -> tuple[tuple[int, ...], bool, str]:
    """A sort key by which a preview comes before its release."""
    return version_numbers(version), "-" not in version, version


def typed_version(name: str) -> str | None:
    """The ML-Agents version in a name such as `v3.0`, `ml-agents-4.x` or `release-22`."""
    name = re.sub(r"^ml-?agents[-=]*", "", name)
    release = re.fullmatch(r"release-?(\d{1,3})", name)
    if release:
        return _GITHUB_RELEASES.get(int(release[1]))
    version = re.fullmatch(rf"v?({VERSION})(?:\.x)?", name)
    return version[1] if version else None


def releases_meant(version: str) -> list[str]:
    """The known releases that a whole or shortened version stands for, oldest first."""
    if version in MINIMUM_ENGINE:
        return [version]
    numbers = version_numbers(version)
    if len(numbers) == 3 or "-" in version:
        return []
    releases = []
    for release in MINIMUM_ENGINE:
        # "3.0" is 3.0.0, not its preview; but 2.3 was never more than a preview.
        superseded = "-" in release and release.partition("-")[0] in MINIMUM_ENGINE
        if version_numbers(release)[: len(numbers)] == numbers and not superseded:
            releases.append(release)
    return releases


def nearest_release(version: str) -> str:
    """The last release up to `version`, or else the first; among those of its minor version, if there are any."""
    major_minor = version_numbers(version)[:2]
    same_major = [release for release in MINIMUM_ENGINE if version_numbers(release)[0] == major_minor[0]]
    same_minor = [release for release in same_major if version_numbers(release)[:2] == major_minor]
    candidates = same_minor or same_major
    earlier = [release for release in candidates if version_order(release) <= version_order(version)]
    return earlier[-1] if earlier else candidates[0]
