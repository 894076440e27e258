"""The fewest configs that serve every case, for users who can ship only one or two."""

from collections.abc import Mapping, Sequence

from explorer.model.config import Config


def smallest_cover(losses: Sequence[Mapping[Config, float]]) -> list[Config]:
    """Each mapping holds the configs that are good enough for one case, with their loss there (0.03 is 3% slower than
    the best). Returns the smallest set that has a config for every case. The least mean loss breaks a tie.
    """
    from scipy.optimize import LinearConstraint, milp

    configs = list(dict.fromkeys(config for case in losses for config in case))
    worst = max(loss for case in losses for loss in case.values()) or 1.0
    own_losses = ([case[config] for case in losses if config in case] for config in configs)
    # The tie-breakers of a whole set add up to less than one more member.
    costs = [1 + sum(each) / len(each) / worst / (len(losses) + 1) for each in own_losses]
    serves = LinearConstraint([[config in case for config in configs] for case in losses], lb=1)
    taken = milp(costs, integrality=1, bounds=(0, 1), constraints=serves, options={"mip_rel_gap": 0}).x
    return [config for config, share in zip(configs, taken, strict=True) if share > 0.5]
