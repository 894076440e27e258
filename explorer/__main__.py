"""The process around the `explorer` command."""

import atexit
import gc
import os
import sys

_INTERRUPTED = 130


def main() -> None:
    # A command is mostly imports, whose objects all survive: searching them for cycles took up to 40% of its time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        from explorer.cli import app

        app.main()
    except (KeyboardInterrupt, SystemExit) as leaving:
        if isinstance(leaving, SystemExit) and leaving.code != _INTERRUPTED:
            raise
        sys.stdout.flush()
        os._exit(_INTERRUPTED)  # all is stored by now, and Python would wait for imports in the background


if __name__ == "__main__":
    main()
