"""A run's result in words."""

from collections.abc import Mapping
from typing import Any

from tfq_vqdqn.common.intervals import return_text


def beats_random(result: Mapping[str, Any]) -> bool:
    """Whether its interval lies wholly above random play's. Runs from before that was measured get the benefit."""
    if not (random := result.get("random")):
        return True
    low, high = (result["interval"] or [result["mean_return"]])[0], (random["interval"] or [random["mean_return"]])[-1]
    return bool(low > high)


def result_lines(result: Mapping[str, Any], target: float | None) -> list[str]:
    spent = f", with {result['evaluation_steps']:,} more for evaluation," * bool(result["evaluation_steps"])
    lines = [
        f"Trained {result['parameters']} parameters for {result['episodes']:,} episodes and {result['steps']:,} steps"
        f"{spent} in {result['fit_seconds']:.1f} s."
    ]
    if "q_error" in result:
        lines.append(
            f"Its Q-values are {result['q_error']:.3g} from the exact ones on average, and its action is optimal in "
            f"{result['optimal_share']:.0%} of the states."
        )
    score = f"Greedy return {return_text(result['mean_return'], result.get('interval'))}"
    if "test_episodes" in result:
        score += f" over {result['test_episodes']:,} episodes" + f" ({result['cut']} cut short)" * bool(result["cut"])
    if result["solved"] is not None:
        score += f", which {'reaches' if result['solved'] else 'misses'} the target {target:g}"
    if random := result.get("random"):
        score += f"; random play gets {return_text(random['mean_return'], random['interval'])}"
    return [*lines, f"{score}." + " That is no better than random play." * (not beats_random(result))]
