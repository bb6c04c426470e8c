"""distilbert/distilgpt2 goes through checkpoint_sync bit for bit.

TPL_TEST_MODEL names a copy of its model.safetensors. Without it, the file is
downloaded once into the folder that TPL_TEST_CACHE names.
"""

import filecmp
import os
import subprocess
import unittest
import urllib.request
from http.client import HTTPException
from pathlib import Path

from harness import ProgramTest, needs_cuda

URL = "https://huggingface.co/distilbert/distilgpt2/resolve/main/model.safetensors"

# From the range that is reserved for documentation.
RECEIVER_ADDRESS, SENDER_ADDRESS = "192.0.2.1", "192.0.2.2"


def download(path):
    partial = path.with_suffix(".partial")
    with urllib.request.urlopen(URL, timeout=60) as source, partial.open("wb") as file:
        while chunk := source.read(1 << 20):
            file.write(chunk)
        if source.length:
            raise OSError(f"the last {source.length} bytes did not arrive")
    partial.rename(path)


def find_model():
    if "TPL_TEST_MODEL" in os.environ:
        return Path(os.environ["TPL_TEST_MODEL"])
    path = Path(os.environ["TPL_TEST_CACHE"]) / "distilgpt2.safetensors"
    if not path.exists():
        try:
            download(path)
        except (OSError, HTTPException) as error:
            reason = f"cannot download {URL}: {error}; set TPL_TEST_MODEL to a copy"
            raise unittest.SkipTest(reason) from error
    return path


def ip(arguments):
    subprocess.run(
        ["ip", *arguments.split()], check=True, capture_output=True, text=True
    )


class RealModelTest(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = find_model()
        self.copy = self.folder / "model.safetensors"

    def assert_copied(self, output):
        print(f"\n{output.stdout}", flush=True)
        self.assertTrue(filecmp.cmp(self.model, self.copy, shallow=False))

    def make_two_hosts(self):
        """Gives the command prefixes that run a receiver and a sender on them."""
        hosts = [f"tpl-test-{os.getpid()}-{end}" for end in ("receiver", "sender")]
        try:
            for host in hosts:
                ip(f"netns add {host}")
                self.addCleanup(ip, f"netns delete {host}")
            ip(f"-n {hosts[0]} link add wire type veth peer name wire netns {hosts[1]}")
        except FileNotFoundError:
            self.skipTest("ip, from iproute2, is not installed")
        except subprocess.CalledProcessError as error:
            self.skipTest(f"cannot make network namespaces: {error.stderr.strip()}")
        for host, address in zip(hosts, (RECEIVER_ADDRESS, SENDER_ADDRESS)):
            ip(f"-n {host} address add {address}/24 dev wire")
            ip(f"-n {host} link set wire up")
        return [("ip", "netns", "exec", host) for host in hosts]

    def test_shm(self):
        output = self.call("checkpoint_sync", self.model, self.copy)
        self.assert_copied(output)
        self.assertEqual(output.field("transport"), "shm")

    def test_tcp_between_namespaces(self):
        on_receiver, on_sender = self.make_two_hosts()
        secret = "--secret-file", self.secret_file()
        listen = "--listen", f"tcp://{RECEIVER_ADDRESS}:0", self.copy, *secret
        receiver, url = self.listen("checkpoint_sync", *listen, prefix=on_receiver)
        connect = "--connect", url, self.model, *secret
        output = self.call("checkpoint_sync", *connect, prefix=on_sender)
        receiver.finish()
        self.assert_copied(output)
        self.assertEqual(output.field("transport"), "tcp")
        self.assertEqual(output.field("channels"), "basic, inline")

    @needs_cuda
    def test_cuda_ipc(self):
        output = self.call("checkpoint_sync", self.model, self.copy, "--device", "cuda")
        self.assert_copied(output)
        self.assertEqual(output.field("channels"), "cuda_ipc, cuda_ipc_mapped, inline")
