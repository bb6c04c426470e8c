"""The checkpoint_sync example, on sound files."""

import contextlib
import json
import os
import pty
import resource
import signal
import stat

from harness import FAILURE, LOOPBACK, ProgramTest, needs_cuda
from make_checkpoint import SAMPLE_TENSORS, checkpoint, frame

SAMPLE = checkpoint()
OLD = b"the previous checkpoint"

# Pieces of scripts for scripted_peer.
GREETING = ("send", "checkpoint_sync/1 on cpu"), ("receive",)
ENTRY = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
HEADER = ("text", "header", json.dumps({"w": ENTRY})), ("send",)


class SyncTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.input = self.folder / "input.safetensors"
        self.output = self.folder / "output.safetensors"
        self.input.write_bytes(SAMPLE)
        self.output.write_bytes(OLD)

    def assert_output(self, expected):
        self.assertTrue(self.output.read_bytes() == expected, "the output differs")
        self.assertEqual(list(self.folder.glob("*.partial*")), [])

    def sync(self, *args, **options):
        output = self.call("checkpoint_sync", self.input, self.output, *args, **options)
        self.assert_output(self.input.read_bytes())
        return output

    def receiver(self, *args, **options):
        args = "--listen", LOOPBACK, self.output, *args
        return self.listen("checkpoint_sync", *args, **options)


class BitForBitTest(SyncTest):
    def test_shm(self):
        output = self.sync()
        self.assertIn(f"Sent {len(SAMPLE_TENSORS)} tensors", output.stdout)
        self.assertEqual(output.field("transport"), "shm")
        self.assertEqual(output.stderr, "", "a progress bar needs a terminal")

    def test_tcp_with_the_ends_apart(self):
        receiver, url = self.receiver("--require", "tcp,basic")
        sent = self.call("checkpoint_sync", "--connect", url, self.input)
        self.assert_output(SAMPLE)  # Already, whether or not the receiver has ended.
        for output in sent, receiver.finish():
            self.assertEqual(output.field("transport"), "tcp")
            self.assertEqual(output.field("channels"), "basic, inline")
            self.assertEqual(output.stderr, "")

    @needs_cuda
    def test_cuda_to_cuda_takes_cuda_ipc(self):
        output = self.sync("--device", "cuda")
        self.assertEqual(output.field("channels"), "cuda_ipc, cuda_ipc_mapped, inline")
        self.assertRegex(output.field("from"), r"^cuda:0 \(.+\)$")
        self.assertRegex(output.field("to"), r"^cuda:0 \(.+\)$")

    @needs_cuda
    def test_cpu_to_cuda_over_tcp(self):
        output = self.sync("--peer-device", "cuda", "--require", "tcp")
        self.assertEqual(output.field("from"), "cpu")
        self.assertIn("cuda_staged", output.field("channels"))

    def test_many_batches(self):
        small = [(f"small.{index}", "F16", [index % 5]) for index in range(2500)]
        self.input.write_bytes(checkpoint([("big", "U8", [17 << 20]), *small]))
        self.assertIn("Sent 2501 tensors", self.sync().stdout)

    def test_headers_that_other_writers_make(self):
        entry = {"dtype": "U8", "shape": [2], "data_offsets": [0, 2], "extra": [1]}
        for contents in (
            frame({}),
            frame({"__metadata__": None, "a": entry}, b"xy"),
            frame(b" \n" + json.dumps({"a": entry}).encode() + b"\r\n", b"xy"),
        ):
            with self.subTest(contents):
                self.input.write_bytes(contents)
                self.assertEqual(self.sync().stderr, "")


class OutputTest(SyncTest):
    def test_onto_the_input(self):
        self.output = self.input
        self.sync()
        self.assert_output(SAMPLE)

    def test_new_file_by_a_relative_path(self):
        self.output.unlink()
        self.call("checkpoint_sync", self.input.name, self.output.name, cwd=self.folder)
        self.assert_output(SAMPLE)

    def test_link_and_mode_are_kept(self):
        target = self.output.rename(self.folder / "target")
        target.chmod(0o640)
        self.output.symlink_to(target)
        self.sync()
        self.assertTrue(self.output.is_symlink())
        self.assertEqual(stat.S_IMODE(target.stat().st_mode), 0o640)

    def test_paths_that_cannot_be_written(self):
        os.mkfifo(self.folder / "fifo")
        for path, reason in {
            self.folder: "it is a directory",
            self.folder / "fifo": "it is not a regular file",
            self.folder / "missing/output": "No such file or directory",
        }.items():
            with self.subTest(reason):
                output = self.call("checkpoint_sync", self.input, path, status=FAILURE)
                expected = f"checkpoint_sync: cannot write {path}: {reason}\n"
                self.assertEqual(output.stderr, expected)

    def test_sender_fails_if_the_receiver_cannot_write(self):
        # Python ignores SIGXFSZ, so a child that inherits that sees a write fail.
        self.input.write_bytes(checkpoint([(name, "U8", [9 << 20]) for name in "abc"]))
        for limit in 1 << 20, self.input.stat().st_size - 1:
            with self.subTest(limit):
                receiver, url = self.receiver("--require=tcp", restore_signals=False)
                resource.prlimit(
                    receiver.popen.pid, resource.RLIMIT_FSIZE, (limit, limit)
                )
                sender = self.start("checkpoint_sync", "--connect", url, self.input)
                self.assertRegex(
                    sender.finish(FAILURE).stderr,
                    "the receiver failed: .*File too large",
                )
                self.assertIn("File too large", receiver.finish(FAILURE).stderr)
                self.assert_output(OLD)

    def test_interrupted_receiver_leaves_nothing(self):
        receiver, _ = self.receiver()
        self.assertIn("interrupted", receiver.stop(signal.SIGINT, FAILURE).stderr)
        self.assert_output(OLD)


class ProgressBarTest(SyncTest):
    def test_on_a_terminal(self):
        self.input.write_bytes(checkpoint([(name, "U8", [9 << 20]) for name in "ab"]))
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.sync(stderr=terminal)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How a closed terminal ends.
            while chunk := os.read(screen, 4096):
                shown += chunk
        frames = shown.decode().split("\r")[1:-1]
        self.assertEqual(len(frames), 4, frames)
        self.assertRegex(frames[0], r"^\[\.+\] +0% +0 B of 18 MiB$")
        self.assertRegex(frames[1], r"^\[#+\.+\] +50% +9 MiB of 18 MiB$")
        self.assertRegex(frames[2], r"^\[#+\] 100% +18 MiB of 18 MiB$")
        self.assertEqual(frames[3], " " * len(frames[2]))


class BadSenderTest(SyncTest):
    def start_sender(self, *script):
        receiver, url = self.receiver()
        sender = self.start("scripted_peer", url)
        sender.tell(*GREETING, *script)
        self.assertEqual(sender.read_line(), "checkpoint_sync/1 on cpu")
        return receiver, sender

    def test_receiver_checks_what_it_gets(self):
        right = "floats", "w", 2
        for reason, script in {
            "not a checkpoint's header": [right],
            "the header is not valid JSON": [("text", "header", "{")],
            '"v", float32[2], arrived where': [*HEADER, ("floats", "v", 2)],
            '"w", float32[3], arrived where': [*HEADER, ("floats", "w", 3)],
            '"w", uint8[2], arrived where': [*HEADER, ("text", "w", "ab")],
            "2 tensors arrived where the header has 1": [*HEADER, right, right],
            "0 tensors arrived": HEADER,
        }.items():
            with self.subTest(reason):
                receiver, sender = self.start_sender(*script, ("send",), ("receive",))
                self.assertIn(reason, sender.finish().stdout)
                self.assertIn(reason, receiver.finish(FAILURE).stderr)
                self.assert_output(OLD)

    def test_sender_that_leaves_early(self):
        receiver, sender = self.start_sender(*HEADER)
        sender.finish()
        self.assertIn('stopped at tensor "w"', receiver.finish(FAILURE).stderr)
        self.assert_output(OLD)

    def test_sender_that_dies(self):
        receiver, sender = self.start_sender(*HEADER)
        sender.kill()
        self.assertIn(f":{sender.popen.pid}", receiver.finish(FAILURE).stderr)
        self.assert_output(OLD)
