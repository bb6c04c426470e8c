"""The load benchmark at a tiny scale. It checks its own data."""

import re

from harness import USAGE, ProgramTest

# How many rows each scenario prints, by the same-host path and over TCP.
ROWS = {
    "callbacks": (1, 1),
    "idle": (2, 2),
    "tail": (2, 2),
    "fairness": (6, 6),
    "bulk": (8, 8),
    "oversubscribed": (4, 4),
    "overlap": (8, 4),
    "linear": (5, 5),
}
HEADING = re.compile(r"(\w+), (\w+) .* figure +mark")
ROW = r"\A  \S.* -?\d+\.\d\d (x|%|ms)? +(-|[<>]= [\d.]+)\Z"


class LoadTest(ProgramTest):
    def tables(self, *args):
        """The scenario, route and number of rows of each table printed."""
        output = self.call("load", "--quick", *args)
        self.assertEqual(output.stderr, "")
        tables = []
        for line in output.stdout.splitlines():
            if heading := HEADING.fullmatch(line):
                tables.append([*heading.groups(), 0])
            else:
                self.assertRegex(line, ROW)
                tables[-1][-1] += 1
        return tables

    def test_runs_every_scenario_on_both_routes(self):
        expected = [
            [scenario, route, count]
            for scenario, counts in ROWS.items()
            for route, count in zip(("local", "tcp"), counts)
        ]
        self.assertEqual(self.tables(), expected)

    def test_runs_only_what_is_named(self):
        self.assertEqual(
            self.tables("--route", "tcp", "tail", "callbacks"),
            [["tail", "tcp", 2], ["callbacks", "tcp", 1]],
        )

    def test_refuses_bad_arguments_before_it_runs(self):
        for line, error in {
            "tail nap": "there is no scenario nap",
            "--route far": "must be local or tcp",
        }.items():
            with self.subTest(line):
                output = self.call("load", *line.split(), status=USAGE)
                self.assertIn(error, output.stderr)
                self.assertEqual(output.stdout, "")
