"""Brings a result.json of an earlier format up to the present one, so that no reader has to know the difference."""

from typing import Any

FORMAT = 3
COSTS_OF_SOLVING = "steps_to_solve", "all_steps_to_solve", "episodes_to_solve"

Result = dict[str, Any]


def migrated(result: Result) -> Result:
    """What an earlier format did not measure is None."""
    for stored_format, migrate in ((1, _from_format_1), (2, _from_format_2)):
        if result["format"] <= stored_format:
            result = migrate(result)
    return result


def _from_format_1(result: Result) -> Result:
    unmeasured = "path", "simulator", "interval", "test_episodes", "cut", "all_steps_to_solve"
    return {**dict.fromkeys(unmeasured), "critic_parameters": 0, **result}


def _from_format_2(result: Result) -> Result:
    unmeasured = "circuit_parameters", "classical_parameters", "trained_parameters", "sampled_return"
    result = {**dict.fromkeys(unmeasured), "separate_test_env": False, **result}
    # These were recorded whenever an evaluation had reached its target, whatever the final test then gave.
    if not result.get("solved"):
        return result | dict.fromkeys(COSTS_OF_SOLVING)
    if result.get("steps_to_solve") is None:
        whole_run = result["steps"], result["steps"] + result["evaluation_steps"], result["episodes"]
        return result | dict(zip(COSTS_OF_SOLVING, whole_run, strict=True))
    return result
