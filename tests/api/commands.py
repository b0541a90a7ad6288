"""Running a command in this process, and a small input for it."""

import json

from click.testing import CliRunner

from reco.cli.main import reco as command
from tests import oracle


def pairs(count):
    """Gives 2 × `count` lists of one entry."""
    return oracle.table_of([(n, 2 * n + side) for n in range(count) for side in (0, 1)])


def run(*arguments, status=0, input=None):
    done = CliRunner().invoke(command, list(map(str, arguments)), input, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def reported(*arguments, status=0):
    return json.loads(run(*arguments, "--json", status=status).stdout)
