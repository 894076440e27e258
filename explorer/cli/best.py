from explorer.cli import options as shared
from explorer.cli.stored import stored_standings
from explorer.cli.tables import print_table


def best(problem: shared.AnyProblem = None, results: shared.Results = None, as_json: shared.Json = False) -> None:
    """Show each case's winner, from its latest run-off."""
    from explorer.results.index import Best, configs_json
    from explorer.units import duration

    standings = stored_standings(problem, results)
    if as_json:
        print(configs_json(map(Best.of, standings)), end="")
        return
    rows = []
    for standing in standings:
        winner = standing.winner
        rival = standing.fastest_rival
        against = f"{standing.speedup_over(rival):.2f}x {rival.variant}" if rival else ""
        device = winner.device + (", hot cache" if winner.cache_mode == "hot" else "")
        rows.append((winner.case, device, duration(standing.time_us), against, winner.config))
    print_table(["case", "device", "time", "against", "config"], rows)
