from explorer.sweeps.cluster.local import local_cluster


def test_connections_that_close_at_once_do_not_break_the_next():
    from distributed import Client

    with local_cluster([{}]) as address:
        for _ in range(10):
            with Client(address, set_as_default=False, timeout=5) as client:
                assert len(client.run(int)) == 1
