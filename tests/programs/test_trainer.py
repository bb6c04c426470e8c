"""The trainer example, on loopback."""

import os
import re
import signal
import socket

from harness import FAILURE, LOOPBACK, ProgramTest, needs_cuda

ENDLESS = "--steps", 1_000_000

# Its messages are over eager_bytes, so that a send waits for the peer.
WIDE = "--width", 3000, "--batches", 2


def result_of(text):
    """The steps and the loss."""
    match = re.search(r"^trained for (\d+) steps, to a loss of (.+)$", text, re.M)
    return int(match[1]), float(match[2])


def gradients_in(line):
    """Each worker's count in a line of progress."""
    return {name: int(count) for name, count in re.findall(r'"(\w+)" (\d+)', line)}


class TrainerTest(ProgramTest):
    def assert_as_alone(self, output, *plan):
        steps, loss = result_of(output.stdout)
        alone = self.call("trainer", "--alone", *plan, "--steps", steps)
        self.assertEqual((steps, loss), result_of(alone.stdout))


class OneCommandTest(TrainerTest):
    def test_loss_falls_to_the_noise_of_the_data(self):
        _, first = result_of(self.call("trainer", "--alone", "--steps", 1).stdout)
        _, last = result_of(self.call("trainer", "--alone").stdout)
        self.assertGreater(first, 0.3)
        self.assertAlmostEqual(last, 0.01, delta=0.002)

    def test_any_number_of_workers_gives_the_loss_of_one_process(self):
        for workers, batches in (1, 8), (3, 8), (4, 1):
            with self.subTest(workers=workers, batches=batches):
                plan = "--steps", 30, "--batches", batches
                output = self.call("trainer", "--workers", workers, *plan)
                self.assert_as_alone(output, *plan)
                self.assertEqual(output.stdout.count("joined at step 0"), workers)
                used = re.findall(r"gradients: (\d+) used", output.stdout)
                self.assertEqual(sum(map(int, used)), 30 * batches)
                self.assertEqual(output.stderr, "")

    def test_missing_device_is_a_failure_at_either_end(self):
        for flag, other in ("--device", "--peer-device"), ("--peer-device", "--device"):
            with self.subTest(flag):
                args = flag, "cuda:999", other, "cpu"
                output = self.call("trainer", *args, status=FAILURE)
                self.assertIn("trainer: cannot use cuda:999", output.stderr)

    @needs_cuda
    def test_cuda(self):
        for plan, flags, channel in [
            ((), (), "inline"),
            (WIDE, (), "cuda_ipc"),
            (WIDE, ("--require", "tcp"), "cuda_staged"),
            (WIDE, ("--peer-device", "cpu"), "cuda_staged"),
        ]:
            with self.subTest(plan=plan, flags=flags):
                args = "--device", "cuda", "--steps", 4, *plan, *flags
                output = self.call("trainer", *args)
                self.assert_as_alone(output, *plan)
                self.assertIn("joined at step 0: on cuda:0 (", output.stdout)
                server = "cpu" if "cpu" in flags else "cuda:0"
                self.assertIn(f"parameters on {server}", output.stdout)
                self.assertRegex(output.stdout, f"done; channels: .*{channel}")


class ServerTest(TrainerTest):
    def serve(self, *args):
        self.server, self.url = self.listen("trainer", "--listen", LOOPBACK, *args)

    def worker(self, name, *args):
        return self.start("trainer", "--connect", self.url, "--name", name, *args)

    def await_line(self, start):
        while not (line := self.server.read_line()).startswith(start):
            self.assertNotIn(" left at ", line)
        return line

    def await_work_of(self, *names):
        """Gives the first counts from now on, and some that are 10 greater."""
        before = after = gradients_in(self.await_line("step"))
        while any(after[name] < before[name] + 10 for name in names):
            after = gradients_in(self.await_line("step"))
        return before, after

    def pause_sleeper(self, sleeper):
        """Stops it, and waits for a stretch that "steady" did by itself."""
        sleeper.popen.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, sleeper.popen.pid, os.WSTOPPED)
        # A new worker's line marks the present, behind what is still unread.
        marker = self.start("scripted_peer", self.url)
        marker.tell(("send", "trainer/1 on a marker"))
        self.await_line(f'"{socket.gethostname()}:{marker.popen.pid}" joined')
        before, after = self.await_work_of("steady")
        self.assertLessEqual(after["sleeper"], before["sleeper"] + 1)  # In flight.

    def test_killed_worker_rejoins_and_the_other_goes_on(self):
        self.serve(*ENDLESS, "--report-every", 5)
        steady, victim = self.worker("steady"), self.worker("victim")
        self.await_work_of("steady", "victim")
        victim.kill()
        self.assertNotIn("done", self.await_line('"victim" left'))
        before, after = self.await_work_of("steady")
        self.assertEqual(before["victim"], after["victim"])

        victim = self.worker("victim", "--require", "tcp")
        self.assertIn("over tcp", self.await_line('"victim" rejoined'))
        self.await_work_of("steady", "victim")
        output = self.server.stop(signal.SIGTERM)
        steady.finish()
        victim.finish()
        self.assert_as_alone(output)
        self.assertRegex(output.stdout, r'"steady" .* joins: 1\n +"victim" .* joins: 2')

    def test_training_outlives_its_last_worker(self):
        self.serve(*ENDLESS, "--report-every", 5, "--workers", 1)
        first = self.worker("first")
        self.await_work_of("first")
        first.kill()
        self.await_line('"first" left')
        second = self.worker("second")
        self.await_work_of("second")
        self.assert_as_alone(self.server.stop(signal.SIGINT))
        second.finish()

    def test_stopped_worker_holds_up_neither_the_other_nor_the_end(self):
        self.serve(*ENDLESS, "--report-every", 5, *WIDE)
        steady, sleeper = self.worker("steady"), self.worker("sleeper")
        self.await_work_of("steady", "sleeper")
        self.pause_sleeper(sleeper)
        sleeper.popen.send_signal(signal.SIGCONT)
        self.await_work_of("sleeper")
        self.pause_sleeper(sleeper)
        output = self.server.stop(signal.SIGTERM)
        steady.finish()
        self.assert_as_alone(output, *WIDE)
        self.assertRegex(output.stdout, r'"sleeper" left at .*tim(ed |e)out')

    def test_worker_that_never_answers_is_not_waited_for(self):
        self.serve("--steps", 20, "--workers", 1)
        idler = self.start("scripted_peer", self.url)
        idler.tell(("send", "trainer/1 on cpu"), *[("receive",)] * 3)
        _greeting, _width, batch = (idler.read_line() for _ in range(3))
        self.assertEqual(batch, "1")
        self.worker("steady").finish()
        output = self.server.finish()
        self.assert_as_alone(output)
        self.assertIn('"steady"  gradients: 160 used, 0 late', output.stdout)

    def test_strangers_and_wrong_gradients_harm_no_worker(self):
        self.serve("--steps", 20, "--workers", 1)
        stranger = self.start("scripted_peer", self.url)
        stranger.tell(("send", "hello"), ("receive",), ("receive",))
        stranger.finish(FAILURE)

        cheat = self.start("scripted_peer", self.url)
        cheat.tell(("send", "trainer/1 on cpu"), *[("receive",)] * 3)
        cheat.tell(("floats", "hidden.bias", 3), ("send", ""), ("receive",))
        cheat.finish(FAILURE)

        self.worker("steady").finish()
        output = self.server.finish()
        self.assert_as_alone(output)
        self.assertIn('does not speak trainer/1: it said "hello"', output.stderr)
        self.assertRegex(output.stdout, rf':{cheat.popen.pid}" left at step .*tensor')

    def test_death_of_the_server_is_a_failure_of_the_worker(self):
        self.serve(*ENDLESS, "--workers", 1)
        worker = self.worker("orphan")
        self.assertIn("trains for", worker.read_line())
        self.server.kill()
        self.assertIn(f":{self.server.popen.pid}", worker.finish(FAILURE).stderr)

    def test_signal_ends_the_wait_for_workers(self):
        self.serve("--workers", 2)
        worker = self.worker("early")
        self.assertIn("trains for", worker.read_line())
        self.assertEqual(result_of(self.server.stop(signal.SIGTERM).stdout)[0], 0)
        worker.finish()

    def test_worker_at_the_wrong_server(self):
        _, self.url = self.listen("rpc_server", "--listen", LOOPBACK)
        self.assertIn("does not speak", self.worker("lost").finish(FAILURE).stderr)
