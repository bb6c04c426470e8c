"""Help, exit codes and errors of usage, which are alike in every program."""

import re
from pathlib import Path

from harness import FAILURE, LOOPBACK, USAGE, ProgramTest

COMMANDS = [
    *("tpl", "tpl info", "tpl serve", "tpl ping", "tpl bench"),
    *("ping_pong", "rpc_server", "checkpoint_sync", "trainer", "yardstick", "load"),
    *("crowd", "encryption", "links", "reaction", "strides"),
]

# A command line, and what its error says.
WRONG_USAGE = {
    "tpl": "COMMAND is missing",
    "tpl pong": 'unknown command "pong"',
    "tpl info extra": 'unexpected argument "extra"',
    "tpl info -x": 'unknown flag "-x"',
    "tpl info --js": 'unknown flag "--js"',
    "tpl info --json=yes": "--json takes no value",
    "tpl info -- --json": 'unexpected argument "--json"',
    "tpl serve": "URL is missing",
    "tpl serve 127.0.0.1:0": "127.0.0.1:0",
    "tpl serve tcp://127.0.0.1:99999": "99999",
    "tpl ping": "URL is missing",
    "tpl ping tcp://127.0.0.1": "port",
    "tpl ping pigeon://coop": "pigeon",
    "tpl ping --count": "--count needs a value",
    "tpl ping --count 0": '--count: "0" is not a whole number',
    "tpl ping --size 4KB": '--size: "4KB" is not a size',
    "tpl ping --size 99999999999G": "is not a size",
    "tpl ping --timeout nan": "is not a number of seconds",
    "tpl bench --sizes 8,,16": '"" is not a size',
    "tpl bench --sizes=-8": '"-8" is not a size',
    "tpl bench --duration 1s": "is not a number of seconds",
    "tpl bench --device cuda:-1": "its index is negative",
    "tpl bench --require warp": "warp",
    "tpl bench --forbid shm,warp": "warp",
    f"tpl bench --peer-device cpu {LOOPBACK}": "--peer-device is for running both",
    "ping_pong --listen=": "--listen needs a value",
    f"ping_pong --listen {LOOPBACK} --connect {LOOPBACK}": "--listen or --connect",
    "rpc_server --clients 5000": "the limit is 1024",
    "checkpoint_sync in": "OUTPUT is missing",
    f"checkpoint_sync --connect {LOOPBACK}": "INPUT is missing",
    f"checkpoint_sync --listen {LOOPBACK} in out": 'unexpected argument "out"',
    "trainer --steps 0": '--steps: "0" is not a whole number',
    "trainer --workers 65": "--workers: the limit is 64",
    "trainer --batches 1025": "--batches: the limit is 1024",
    "trainer --width 65537": "--width: the limit is 65536",
    "trainer --name a": "--name is for a worker",
    "trainer --alone --workers 2": "--alone has no use for --workers",
    f"trainer --alone --listen {LOOPBACK}": "--alone has no peer",
    f"trainer --connect {LOOPBACK} --steps 9": "--steps is for the server",
    "yardstick local echo 8": "TENSORS is missing",
    "yardstick far echo 8 1": "ROUTE must be local or tcp",
    "yardstick local shout 8 1": "WORKLOAD must be echo or stream",
    "yardstick local echo 12 1": "BYTES must be a multiple of 8",
    "yardstick local stream 1G 1000": "the workload needs over",
}


class CommandLineTest(ProgramTest):
    def test_help_is_tidy_and_its_flags_are_in_the_manual(self):
        manual = (Path(__file__).parents[2] / "docs/programs.md").read_text()
        for command in COMMANDS:
            with self.subTest(command):
                output = self.call(*command.split(), "--help")
                self.assertTrue(output.stdout.startswith(f"Usage: {command} "))
                self.assertIn("Exit status: 0", output.stdout)
                self.assertLessEqual(max(map(len, output.stdout.splitlines())), 80)
                self.assertEqual(output.stderr, "")
                for flag in re.findall(r"--[a-z-]+", output.stdout):
                    self.assertRegex(manual, rf"{flag}\b")

    def test_short_help(self):
        self.assertEqual(self.call("tpl", "-h"), self.call("tpl", "--help"))

    def test_version(self):
        self.assertRegex(self.call("tpl", "--version").stdout, r"^tpl \d+\.\d+\.\d+$")

    def test_unknown_flag(self):
        for command in COMMANDS:
            with self.subTest(command):
                output = self.call(*command.split(), "--nope", status=USAGE)
                expected = (
                    f"{command}: unknown flag \"--nope\"\nTry '{command} --help'.\n"
                )
                self.assertEqual(output.stderr, expected)

    def test_wrong_usage(self):
        for line, reason in WRONG_USAGE.items():
            with self.subTest(line):
                output = self.call(*line.split(), status=USAGE)
                self.assertIn(reason, output.stderr)
                self.assertEqual(output.stdout, "")

    def test_output_that_cannot_be_written_is_a_failure(self):
        with open("/dev/full", "w") as full:
            output = self.call("tpl", "--version", stdout=full, status=FAILURE)
        self.assertIn("cannot write to standard output", output.stderr)

    def test_missing_device_is_a_failure_at_either_end(self):
        for flag, other in ("--device", "--peer-device"), ("--peer-device", "--device"):
            with self.subTest(flag):
                args = flag, "cuda:999", other, "cpu"
                output = self.call("ping_pong", *args, status=FAILURE)
                self.assertRegex(
                    output.stderr, r"\Aping_pong: cannot use cuda:999: .+\n\Z"
                )
