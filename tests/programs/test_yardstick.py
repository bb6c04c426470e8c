"""The yardstick benchmark, which checks its own data."""

import os

from harness import ProgramTest


class YardstickTest(ProgramTest):
    def test_prints_one_figure(self):
        environment = {**os.environ, "YARDSTICK_OFFSET": "1856"}
        for line in "local echo 8 1", "tcp stream 8 40":
            with self.subTest(line):
                output = self.call("yardstick", *line.split(), env=environment)
                self.assertRegex(output.stdout, r"\A\d+\.\d{3}\n\Z")
                self.assertEqual(output.stderr, "")
