"""Running the command line from a test."""

import json

from click.testing import CliRunner

from fastlogreg.cli import main


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def facts(line):
    return json.loads(run(f"{line} --json").stdout)
