"""Where the `reco` command starts."""

import gc
import os
import signal


def main() -> None:
    # While the command loads there is nothing to tidy up, so Ctrl-C may simply end it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from reco.cli import main as command
    from reco.cluster.machine import avoid_slow_instructions

    avoid_slow_instructions(os.environ)
    # The cores go to tasks. BLAS would start a thread on each, to spin there.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make no garbage, and searching them for it takes a tenth of a small job's time.
    gc.set_threshold(200_000)
    try:
        command.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
