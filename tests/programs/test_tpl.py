"""The tpl tool."""

import json
import signal

from harness import FAILURE, HAVE_CUDA, LOOPBACK, ProgramTest, needs_cuda

QUICK = "--duration", "0.01"


def by_name(entries):
    return {entry["name"]: entry for entry in entries}


class TplTest(ProgramTest):
    def report(self, *args):
        return json.loads(self.call("tpl", *args, "--json").stdout)

    def serve(self, *args, url=LOOPBACK):
        return self.listen("tpl", "serve", url, *args)


class InfoTest(TplTest):
    def test_text(self):
        output = self.call("tpl", "info")
        for name in "tcp", "shm", "basic", "xth":
            self.assertEqual(output.field(name), "available")
        if HAVE_CUDA:
            self.assertRegex(output.stdout, r"\n    cuda:0 +\S")
        else:
            self.assertRegex(output.field("cuda"), "^unavailable: .*left out")

    def test_json(self):
        host = self.report("info")
        self.assertEqual([each["name"] for each in host["transports"]], ["shm", "tcp"])
        self.assertLessEqual(
            {"basic", "cma", "xth"}, set(by_name(host["cpu_channels"]))
        )
        cuda = by_name(host["device_types"])["cuda"]
        self.assertEqual(cuda["usable"], HAVE_CUDA)
        self.assertEqual(bool(cuda["devices"]), HAVE_CUDA)
        self.assertEqual(cuda["reason"] == "", HAVE_CUDA)


class ServeAndPingTest(TplTest):
    def test_ping_shows_the_paths_and_the_round_trip(self):
        server, url = self.serve()
        output = self.call("tpl", "ping", url, "--count", 3)
        self.assertIn("3 round trips of 8 B", output.stdout)
        self.assertEqual(output.field("transport"), "shm")
        self.assertRegex(output.field("time"), r"^median [\d.]+ [um]?s")
        self.assertRegex(output.stdout, r"xth +refused: \S")
        self.assertEqual(server.stop(signal.SIGINT).stderr, "")

    def test_one_server_takes_clients_on_different_paths(self):
        server, url = self.serve()
        for transport in "shm", "tcp":
            paths = "--require", f"{transport},basic"
            report = self.report("ping", url, "--count=2", "--size=1M", *paths)
            self.assertEqual(report["transport"], transport)
            self.assertEqual(report["result"]["channels"], ["basic"])
            self.assertEqual(report["result"]["bytes"], 1 << 20)
            self.assertEqual(report["result"]["round_trips"], 2)
        self.assertEqual(server.stop(signal.SIGTERM).stderr, "")

    def test_server_stops_with_a_client_connected(self):
        server, url = self.serve()
        client = self.start("scripted_peer", url)
        client.tell(("send", "tpl/1 on cpu"), ("receive",))
        self.assertEqual(client.read_line(), "tpl/1 on cpu")
        self.assertEqual(self.report("ping", url, "--count=1")["transport"], "shm")
        self.assertEqual(server.stop(signal.SIGTERM).stderr, "")

    def test_tensor_over_the_limit_is_refused_and_the_server_goes_on(self):
        server, url = self.serve("--max-size", "1K")
        for size in "2K", "1M":
            output = self.call("tpl", "ping", url, "--size", size, status=FAILURE)
            self.assertIn("over its --max-size of 1 KiB", output.stderr)
        self.call("tpl", "ping", url, "--size", "1K", "--count", 1)
        self.assertIn("dropped a client", server.stop(signal.SIGTERM).stderr)

    def test_paths_that_cannot_be_met(self):
        server, url = self.serve("--forbid", "shm")
        output = self.call("tpl", "ping", url, "--require", "shm", status=FAILURE)
        self.assertIn("shm", output.stderr)
        server.stop(signal.SIGTERM)

    def test_address_in_use(self):
        server, url = self.serve()
        self.assertIn("in use", self.call("tpl", "serve", url, status=FAILURE).stderr)
        server.stop(signal.SIGTERM)

    def test_nobody_listens(self):
        url = self.dead_url()
        self.assertIn("refused", self.call("tpl", "ping", url, status=FAILURE).stderr)
        output = self.call(
            "tpl", "ping", url, "--wait", "--timeout=0.1", status=FAILURE
        )
        self.assertIn(url.removeprefix("tcp://"), output.stderr)

    def test_wait_for_a_server_that_starts_later(self):
        url = f"shm://{self.folder}/socket"
        client = self.start("tpl", "ping", url, "--wait", "--count=1")
        server, _ = self.serve(url=url)
        self.assertEqual(client.finish().field("transport"), "shm")
        server.stop(signal.SIGTERM)

    def test_another_program_at_the_url(self):
        other, url = self.listen("ping_pong", "--listen", LOOPBACK)
        output = self.call("tpl", "ping", url, status=FAILURE)
        self.assertIn('does not speak tpl/1: it said "ping_pong/1', output.stderr)
        self.assertIn("does not speak ping_pong/1", other.finish(FAILURE).stderr)


class BenchTest(TplTest):
    def test_table_names_the_channel_of_each_size(self):
        args = "--sizes", "8,1M", "--require", "basic"
        output = self.call("tpl", "bench", *QUICK, *args)
        self.assertEqual(output.field("transport"), "shm")
        self.assertRegex(
            output.stdout, r"\n +8 B .*B/s +inline\n +1 MiB .*B/s +basic\n"
        )

    def test_json_against_a_server(self):
        server, url = self.serve()
        report = self.report("bench", url, *QUICK, "--sizes=3,256K", "--forbid=shm,cma")
        self.assertEqual(report["transport"], "tcp")
        self.assertTrue(by_name(report["refused_transports"])["shm"]["reason"])
        rows = [(row["bytes"], row["channels"]) for row in report["results"]]
        self.assertEqual(rows, [(3, ["inline"]), (256 << 10, ["basic"])])
        for row in report["results"]:
            times = [
                row["round_trip_us"][key] for key in ("min", "median", "p99", "max")
            ]
            self.assertEqual(times, sorted(times))
            self.assertGreater(row["bytes_per_second"], 0)
        self.assertEqual(server.stop(signal.SIGTERM).stderr, "")

    @needs_cuda
    def test_cuda_figures_name_their_device(self):
        name = by_name(self.report("info")["device_types"])["cuda"]["devices"][0]
        args = "--device=cuda", "--peer-device=cpu", "--require=cuda_staged"
        report = self.report("bench", *QUICK, "--sizes=1M", *args)
        self.assertEqual(report["device"], f"cuda:0 ({name})")
        self.assertEqual(report["peer_device"], "cpu")
        self.assertIn("cuda_staged", report["results"][0]["channels"])
