"""Trials until a search is within 2% of the best, from a cold start and from the other cases' stored trials.
It needs no GPU: it replays a results folder of exhaustive sweeps of neighbouring shapes, leaving out each in turn.
A neighbour lends only what a cold search of 100 configs would have stored.

python -m benchmarks.search_warm_start PROBLEM RESULTS
"""

import argparse
import statistics
import sys
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from explorer.catalog import find_problem
from explorer.cli.tables import print_table
from explorer.model.hardware import H100
from explorer.model.problem import Problem
from explorer.model.space import Space
from explorer.model.trial import Phase
from explorer.results.nearness import distance
from explorer.results.schema import Row, to_table
from explorer.results.standing import Standing, standings
from explorer.results.store import read_rows
from explorer.search.replay import visits
from explorer.search.study import Search
from explorer.search.warm_start import Leaderboard, hints, leaderboards_in, with_default

NEAR_ENOUGH = 1.02
NEIGHBOUR_TRIALS = 100
TARGET = 1 / 3


class Recorded:
    def __init__(self, problem: Problem, standing: Standing, rows: list[Row]) -> None:
        self.winner = winner = standing.winner
        self.rows = {row.config: row for row in rows if row.phase == Phase.SEARCH and row.case_key == winner.case_key}
        self.times = {config: row.time_if_right for config, row in self.rows.items()}
        self.problem = problem
        declared = self.problem.space(self.problem.bind(winner.case, H100))
        self.space = replace(declared, why_illegal=Space.of(self.times).why_illegal, recorded=self.times)

    def stored(self, seed: int, pending: int) -> list[Leaderboard]:
        visited = islice(visits(Search(self.space, seed=seed), self.times, pending), NEIGHBOUR_TRIALS)
        return leaderboards_in(to_table([self.rows[config] for config in visited]))

    def trials_needed(self, leaderboards: list[Leaderboard], seed: int, pending: int) -> int:
        lent = hints(self.space, leaderboards, partial(distance, self.problem, self.winner.case, self.winner.device))
        search = Search(self.space, seed=seed, hints=with_default(lent, next(self.space.untuned(), None)))
        goal_us = NEAR_ENOUGH * min(filter(None, self.times.values()))
        times_us = (self.times[config] for config in visits(search, self.times, pending))
        return next(count for count, time_us in enumerate(times_us, 1) if time_us and time_us <= goal_us)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problem", type=find_problem)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--pending", type=int, default=20, help="as in a sweep on 16 cores")
    given = parser.parse_args()
    rows = read_rows(given.results)
    cases = [
        Recorded(given.problem, each, rows) for each in standings(rows) if each.winner.problem == given.problem.name
    ]
    cold, warm = ([[] for _ in cases] for _ in range(2))
    for seed in range(given.seeds):
        stored = [case.stored(given.seeds + seed, given.pending) for case in cases]
        for index, case in enumerate(cases):
            others = [precedent for each in stored[:index] + stored[index + 1 :] for precedent in each]
            cold[index].append(case.trials_needed([], seed, given.pending))
            warm[index].append(case.trials_needed(others, seed, given.pending))
    means = [list(map(statistics.fmean, counts)) for counts in (cold, warm)]
    table = [(c.winner.case, len(c.times), f"{a:.1f}", f"{b:.1f}") for c, a, b in zip(cases, *means, strict=True)]
    print_table(["case", "configs", "cold", "warm"], table)
    cold_mean, warm_mean = map(statistics.fmean, means)
    print(f"mean: cold {cold_mean:.1f}, warm {warm_mean:.1f}, a share of {warm_mean / cold_mean:.2f}")
    return int(warm_mean > TARGET * cold_mean)


if __name__ == "__main__":
    sys.exit(main())
