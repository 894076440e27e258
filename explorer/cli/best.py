from collections import Counter

from explorer.cli import options as shared
from explorer.cli.stored import stored_standings
from explorer.cli.tables import print_table


def best(problem: shared.AnyProblem = None, results: shared.Results = None, as_json: shared.Json = False) -> None:
    """Show each case's winner."""
    from explorer.results.standing import winners_json
    from explorer.units import duration, energy

    standings = stored_standings(problem, results)
    if as_json:
        print(winners_json(standings), end="")
        return
    rows, problems = [], {(each.winner.problem, each.winner.definition) for each in standings}
    names = Counter(name for name, _ in problems)
    for standing in standings:
        winner = standing.winner
        rival = standing.fastest_rival
        against = f"{standing.speedup_over(rival):.2f}x {rival.variant}" if rival else ""
        device = winner.device + (", hot cache" if winner.cache_mode == "hot" else "") + winner.goal.label
        figures = duration(standing.time_us) + (f", {energy(winner.energy_mj)}" if winner.energy_mj else "")
        where = f" ({winner.definition or 'built in'})" * (names[winner.problem] > 1)
        rows.append((f"{winner.case}{where}", device, figures, against, winner.config))
    print_table(["case", "device", "time", "against", "config"], rows)
    for note in dict.fromkeys(f"{each.winner.problem}: {text}" for each in standings for text in each.winner.caveats):
        print(note)
