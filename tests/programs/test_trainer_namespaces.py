"""scripts/train-in-namespaces: the trainer on three hosts."""

import itertools
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from harness import BIN, FAILURE, USAGE, ProgramTest
from test_trainer import gradients_in, result_of

SCRIPT = Path(__file__).parents[2] / "scripts/train-in-namespaces"
NO_NAMESPACES = 77


class NamespacesTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.trainer = BIN / "trainer"
        self.scratch = self.folder / "scratch"
        self.scratch.mkdir()

    def run_script(self, *args):
        environment = {"TPL_TRAINER": str(self.trainer), "TMPDIR": str(self.scratch)}
        # SIGTERM lets it tidy up, which the harness's later SIGKILL would not.
        prefix = "timeout", "--foreground", "110"
        script = self.start(SCRIPT, *args, prefix=prefix, env=os.environ | environment)
        self.addCleanup(script.popen.wait)
        self.addCleanup(script.popen.terminate)
        return script

    def set_up_hosts(self, *args):
        """Gives the script, once it has made its namespaces."""
        script = self.run_script(*args)
        line = script.popen.stdout.readline()
        if not line:
            reason = script.finish(NO_NAMESPACES).stderr.strip()
            if "TPL_TEST_REQUIRE_NAMESPACES" in os.environ:
                self.fail(f"TPL_TEST_REQUIRE_NAMESPACES is set, but: {reason}")
            self.skipTest(reason)
        self.hosts = set(re.findall(r"tpl-trainer-\S+", line))
        self.assertEqual(len(self.hosts), 3)
        return script

    def assert_torn_down(self):
        left = subprocess.check_output(["ip", "netns", "list"], text=True).split()
        self.assertFalse(self.hosts.intersection(left))
        self.assertEqual(list(self.scratch.iterdir()), [])

    def test_killed_worker_rejoins_and_the_loss_is_that_of_one_process(self):
        output = self.set_up_hosts().finish()
        self.assert_torn_down()
        self.assertEqual(output.stderr, "")
        self.assertEqual(output.stdout.count("on cpu, over tcp, encrypted"), 4)

        events = r'^"c" left.*$|^"c" rejoined.*$|^== training for as many.*$'
        _, absence, return_, _, alone = re.split(events, output.stdout, flags=re.M)
        for stretch, working in (absence, "ab"), (return_, "abc"):
            lines = re.findall("^step.*", stretch, re.M)
            before, after = gradients_in(lines[0]), gradients_in(lines[-1])
            self.assertEqual({w for w in "abc" if after[w] > before[w]}, set(working))
        joins = re.findall(r'"(.)" .* joins: (\d+)', output.stdout)
        self.assertEqual(dict(joins), {"a": "1", "b": "1", "c": "2"})

        steps, loss = result_of(output.stdout)
        self.assertEqual((steps, loss), result_of(alone))
        self.assertLess(loss, 0.015)

    def test_interrupted_run_leaves_nothing(self):
        # The server waits for a fourth worker, so the script gets no further.
        wrapper = self.folder / "trainer"
        wrapper.write_text(
            '#!/bin/sh\ncase $* in *--listen*) set -- "$@" --workers 4 ;; esac\n'
            f'exec {shlex.quote(str(self.trainer))} "$@"\n'
        )
        wrapper.chmod(0o700)
        self.trainer = wrapper
        script = self.set_up_hosts()
        joined = 0
        while joined < 3:
            joined += "joined at step 0" in script.read_line()
        pids = [
            subprocess.check_output(["ip", "netns", "pids", host]).split()
            for host in self.hosts
        ]
        self.assertEqual(sorted(map(len, pids)), [1, 1, 2])

        self.assertIn("interrupted", script.stop(signal.SIGTERM, FAILURE).stderr)
        self.assert_torn_down()
        for pid in itertools.chain(*pids):
            self.assertFalse(Path("/proc", pid.decode()).exists())

    def test_failed_run_says_why_and_leaves_nothing(self):
        output = self.set_up_hosts("--device", "cuda:999").finish(FAILURE)
        self.assertIn("cannot use cuda:999", output.stdout)
        self.assert_torn_down()

    def test_wrong_usage(self):
        self.assertIn("Usage:", self.run_script("--steps").finish(USAGE).stderr)
