"""A run's result in words."""

from collections.abc import Mapping
from typing import Any

from tfq_vqdqn.common.intervals import return_text
from tfq_vqdqn.experiments.configs.schema import Config


def beats_random(result: Mapping[str, Any]) -> bool:
    """Whether the return's interval lies wholly above that of random play. True if that was not measured."""
    if not (random := result.get("random")):
        return True
    lowest = result["interval"][0] if result["interval"] else result["mean_return"]
    highest_random = random["interval"][1] if random["interval"] else random["mean_return"]
    return bool(lowest > highest_random)


def result_lines(result: Mapping[str, Any], config: Config) -> list[str]:
    lines = [_training(result), _agent(config)]
    if result["trained_parameters"] is not None:
        lines.append(_parameters(result))
    if "q_error" in result:
        lines.append(
            f"Its Q-values are {result['q_error']:.3g} from the exact ones on average, and its action is optimal in "
            f"{result['optimal_share']:.0%} of the states."
        )
    if result["sampled_return"] is not None:
        lines.append(f"With actions sampled from its policy, the return is {result['sampled_return']:.4g}.")
    return [*lines, _final_test(result, config.target)]


def _agent(config: Config) -> str:
    """What was trained, which the general settings may have chosen."""
    name, model = config.algorithm.__name__, config.model
    if not config.has_network or model.kind == "custom":
        return f"Agent: {name}."
    if not config.quantum:
        return f"Agent: {name} with a classical network."
    circuit = f"a circuit of {model.qubits} qubit(s) and {model.layers} layer(s)"
    place = {"hybrid": " between Dense layers", "recurrent": " in each gate of an LSTM"}.get(model.kind, "")
    return f"Agent: {name} with {circuit}{place}."


def _training(result: Mapping[str, Any]) -> str:
    count = result["parameters"] if result["trained_parameters"] is None else result["trained_parameters"]
    text = f"Trained {count:,} parameters for {result['episodes']:,} episodes and {result['steps']:,} steps"
    if result["evaluation_steps"]:
        text += f", with {result['evaluation_steps']:,} more for evaluation,"
    return f"{text} in {result['fit_seconds']:.1f} s."


def _parameters(result: Mapping[str, Any]) -> str:
    text = f"Parameters: {result['circuit_parameters']:,} in the circuit, {result['classical_parameters']:,} classical"
    if result["critic_parameters"]:
        text += f", {result['critic_parameters']:,} in the critic"
    if frozen := result["parameters"] + result["critic_parameters"] - result["trained_parameters"]:
        text += f"; {frozen:,} of them are frozen"
    return f"{text}."


def _final_test(result: Mapping[str, Any], target: float | None) -> str:
    text = f"Greedy return {return_text(result['mean_return'], result['interval'])}"
    if episodes := result["test_episodes"]:
        text += " over 1 episode" if episodes == 1 else f" over {episodes:,} episodes"
    if result["separate_test_env"]:
        text += " of test.env"
    if result["cut"]:
        text += f" ({result['cut']} cut short)"
    if result["solved"] is not None:
        text += f", which {'reaches' if result['solved'] else 'misses'} the target {target:g}"
    if random := result.get("random"):
        text += f"; random play gets {return_text(random['mean_return'], random['interval'])}"
    return f"{text}." if beats_random(result) else f"{text}. That is not clearly better than random play."
