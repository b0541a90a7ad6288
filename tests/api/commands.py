"""Running a command in this process, and a small input for it."""

import json

from click.testing import CliRunner

from reco.cli.main import reco as command
from tests import oracle


def pairs(count):
    """Gives 2 × `count` lists of one entry."""
    return oracle.table_of([(n, 2 * n + side) for n in range(count) for side in (0, 1)])


def reported(*arguments, status=0):
    done = CliRunner().invoke(command, [*map(str, arguments), "--json"])
    assert done.exit_code == status, done.output
    return json.loads(done.stdout)
