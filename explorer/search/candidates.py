"""The combinations worth scoring next: near the leaders, between them, and far from all of them."""

import numpy as np

from explorer.search.encoding import Encoding

LEADERS = 8
NEIGHBOURS = 96  # Each leader gives at most this many.
MUTANTS = 300
CHANGES_PER_MUTANT = 2.5
CROSSES = 300
SHARE_FROM_MATE = 0.4
STRANGERS = 200
STRANGERS_PER_UNTRIED_VARIANT = 2  # Such a variant most likely has no legal config.


def breed(encoding: Encoding, ranked: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Returns new codes, legal or not, and how many at the front are one change away from a leader. The finished trials
    come best first. Each variant's best leads too, so a variant is not dropped for one bad start.
    """
    tried, firsts = np.unique(ranked[:, 0], return_index=True)
    leaders = ranked[np.union1d(np.arange(min(LEADERS, len(ranked))), firsts)]
    neighbours = np.vstack([encoding.neighbours(leader, NEIGHBOURS, rng) for leader in leaders])

    mutants = rng.choice(leaders, MUTANTS)
    changed = rng.random(mutants.shape) < CHANGES_PER_MUTANT / max(1, ranked.shape[1] - 1)
    mutants = np.where(changed, encoding.draw(mutants[:, 0], rng), mutants)

    crosses = rng.choice(leaders, CROSSES)
    mates = rng.choice(ranked[: max(4, len(ranked) // 4)], CROSSES)
    inherited = (rng.random(mates.shape) < SHARE_FROM_MATE) & (mates[:, :1] == crosses[:, :1])
    crosses = np.where(inherited, mates, crosses)

    untried = np.setdiff1d(np.arange(len(encoding.variants)), tried).repeat(STRANGERS_PER_UNTRIED_VARIANT)
    strangers = encoding.draw(np.concatenate([rng.choice(tried, STRANGERS), untried]), rng)
    return np.vstack([neighbours, mutants, crosses, strangers]), len(neighbours)
