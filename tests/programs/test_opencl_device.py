"""The opencl_device example, on PoCL. A missing platform is a failure."""

import os
import re
import tempfile
import unittest
from unittest import mock

from harness import FAILURE, LOOPBACK, ProgramTest, needs_cuda

# Inline, and bulk in several chunks that split rows.
SIZES = "--sizes", "4K,1200K"
ROWS = [
    ("uint32[16, 64]", "contiguous", "inline"),
    ("uint32[64, 16]", "transposed", "inline"),
    ("uint32[277, 1109]", "contiguous", "cuda_staged"),
    ("uint32[1109, 277]", "transposed", "cuda_staged"),
]
REFUSAL = r'cannot allocate tensor 0 on opencl:0: no device type "opencl" is registered'


def setUpModule():
    # One cache for all, since compiling the kernels takes longer than the rest.
    cache = tempfile.TemporaryDirectory()
    unittest.addModuleCleanup(cache.cleanup)
    pocl = {"OCL_ICD_VENDORS": "pocl.icd", "POCL_CACHE_DIR": cache.name}
    environment = mock.patch.dict(os.environ, pocl)
    environment.start()
    unittest.addModuleCleanup(environment.stop)


class OpenClDeviceTest(ProgramTest):
    def check(self, output, device, peer_device, transport):
        self.assertRegex(output.field("from"), f"^{device}")
        self.assertRegex(output.field("to"), f"^{peer_device}")
        self.assertEqual(output.field("transport"), transport)
        row = r"^  (uint32\[.*\]) +(\w+) +[\d.]+ \w+ +(.*)$"
        self.assertEqual(re.findall(row, output.stdout, re.MULTILINE), ROWS)
        self.assertIn("Every byte was right at both ends", output.stdout)
        if peer_device.startswith("opencl"):
            self.assertNotIn("its own memory", output.stdout)
        else:
            self.assertRegex(output.stdout, f"its own memory.*\n.*{REFUSAL}")
        self.assertEqual(output.stderr, "")

    def there_and_back(self, device, peer_device):
        devices = "--device", device, "--peer-device", peer_device
        for transport in "shm", "tcp":
            with self.subTest(transport):
                paths = "--require", transport
                output = self.call("opencl_device", *SIZES, *devices, *paths)
                self.check(output, device, peer_device, transport)

    def test_peer_with_the_type(self):
        self.there_and_back("opencl", "opencl")

    def test_cpu_peer_without_the_type(self):
        self.there_and_back("opencl", "cpu")

    @needs_cuda
    def test_cuda_peer_without_the_type(self):
        self.there_and_back("opencl", "cuda")

    def test_sender_without_the_type_asks_for_it(self):
        peer, url = self.listen("opencl_device", "--listen", LOOPBACK)
        output = self.call("opencl_device", "--connect", url, *SIZES, "--device", "cpu")
        self.check(output, "cpu", "opencl", "shm")
        self.assertEqual(peer.finish().stderr, "")

    @needs_cuda
    def test_cuda_sender_without_the_type(self):
        devices = "--device", "cuda", "--peer-device", "opencl"
        output = self.call("opencl_device", "--sizes", "4K,80K", *devices)
        self.assertRegex(output.stdout, r"(?s)transposed .* inline.* cuda_staged")
        self.assertIn("Every byte was right at both ends", output.stdout)

    def test_second_device(self):
        environment = {**os.environ, "POCL_DEVICES": "pthread pthread"}
        output = self.call(
            "opencl_device", *SIZES, "--device", "opencl:1", env=environment
        )
        self.check(output, "opencl:1", "opencl:1", "shm")

    def test_missing_device(self):
        output = self.call("opencl_device", "--device", "opencl:99", status=FAILURE)
        self.assertIn("there is no opencl:99", output.stderr)

    def test_missing_platform(self):
        environment = {**os.environ, "OCL_ICD_VENDORS": str(self.folder)}
        output = self.call("opencl_device", env=environment, status=FAILURE)
        self.assertIn("no OpenCL platform", output.stderr)

    def test_help(self):
        output = self.call("opencl_device", "--help")
        self.assertIn("Default: opencl", " ".join(output.stdout.split()))
        self.assertLessEqual(max(map(len, output.stdout.splitlines())), 80)
