"""Where the `reco` command starts."""

import signal


def main() -> None:
    # While the command loads there is nothing to tidy up, so Ctrl-C may simply end it.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from reco.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
