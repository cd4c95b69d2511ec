"""Medians, and zkside's advantage over each peer."""

import statistics
from typing import Mapping, Sequence

from .model import Metric, Sample, Scenario, Target

OURS = "zkside"
Results = Mapping[str, Sequence[Sample]]  # Each contender's rounds.


def _median(rounds: Sequence[Sample], metric: Metric) -> float:
    return statistics.median(sample[metric] for sample in rounds)


def _advantage(
    ours: Sequence[Sample], theirs: Sequence[Sample], metric: Metric, slack: float = 0
) -> float:
    """Above 1 when zkside does better."""
    ratio = (_median(theirs, metric) + slack) / _median(ours, metric)
    return 1 / ratio if metric.more_is_better else ratio


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cell(rounds: Sequence[Sample], metric: Metric) -> str:
    if metric not in rounds[0]:
        return ""
    values = [sample[metric] for sample in rounds]
    return f"{number(_median(rounds, metric))} ({number(min(values))}-{number(max(values))})"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows:
        print("  " + "   ".join(text.ljust(width) for text, width in zip(row, widths)).rstrip())


def print_verdict(target: str, met: bool) -> None:
    print(f"  target {target}: {'met' if met else 'MISSED'}")


def _judge(target: Target, ours: Sequence[Sample], theirs: Sequence[Sample]) -> None:
    if target.slack:
        margin = f"within {target.slack:g} of"
    elif target.advantage < 1:
        margin = f"within {1 / target.advantage:.3g}x of"
    else:
        margin = f"{target.advantage:.3g}x over"
    text = f"{margin} {target.peer} in {target.metric.label}"
    if target.in_every_round:
        rounds = [_advantage([a], [b], target.metric, target.slack) for a, b in zip(ours, theirs)]
        text += f", in every round ({', '.join(f'{1 / each:.2f}x' for each in rounds)})"
        advantage = min(rounds)
    else:
        advantage = _advantage(ours, theirs, target.metric, target.slack)
    print_verdict(text, advantage >= target.advantage)


def print_results(scenario: Scenario, results: Results) -> None:
    ours = results[OURS]
    metrics = list(ours[0])
    rows = [["", *(metric.label for metric in metrics)]]
    rows += [[name, *(_cell(rounds, m) for m in metrics)] for name, rounds in results.items()]
    for peer, theirs in results.items():
        if peer != OURS:
            both = [m for m in metrics if m.compared and m in theirs[0]]
            ratios = [f"{_advantage(ours, theirs, m):.2f}x" if m in both else "" for m in metrics]
            rows.append([f"advantage over {peer}", *ratios])
    print_table(rows)
    for target in scenario.targets:
        if target.peer in results:
            _judge(target, ours, results[target.peer])
    for part, whole, limit in scenario.shares:
        share = _median(ours, part) / _median(ours, whole)
        text = f"{part.label} at most {limit:g} times {whole.label} (it is {share:.3g} times)"
        print_verdict(text, share <= limit)
    for metric, limit in scenario.bounds:
        values = [sample[metric] for sample in ours]
        if metric.more_is_better:
            print_verdict(f"at least {limit:g} {metric.label}", min(values) >= limit)
        else:
            print_verdict(f"at most {limit:g} {metric.label}", max(values) <= limit)
