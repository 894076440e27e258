"""The process around the `explorer` command."""

import atexit
import gc
import os
import sys

_INTERRUPTED = 130


def main() -> None:
    if sys.argv[1:2] in (["trace"], ["run"]):  # The user's script needs the process as Python leaves it.
        from explorer.cli import app

        return app.main()
    # A command is mostly imports, whose objects all survive: searching them for cycles took up to 40% of its time.
    gc.set_threshold(50_000)
    atexit.register(_skip_last_collection)
    try:
        _start_worker_early(sys.argv[1:])
        from explorer.cli import app

        app.main()
    except (KeyboardInterrupt, SystemExit) as leaving:
        if isinstance(leaving, SystemExit) and leaving.code != _INTERRUPTED:
            raise
        sys.stdout.flush()
        os._exit(_INTERRUPTED)  # All is stored by now, and Python would wait for background imports.


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # Triton would print its frozen objects as leaks.
        gc.freeze()


def _start_worker_early(words: list[str]) -> None:
    """A sweep on this machine's GPU waits longest for its worker to import torch, so that begins before all else."""
    if words[:1] in (["sweep"], ["judge"], ["tune-file"], ["watch"]) and not any(
        word.startswith(("--device", "--scheduler", "--help", "-h")) for word in words
    ):
        from explorer.backends.cuda.driver import gpu_is_present
        from explorer.measure import fork_servers

        if gpu_is_present(at_a_glance=True):
            fork_servers.for_gpu()


if __name__ == "__main__":
    main()
