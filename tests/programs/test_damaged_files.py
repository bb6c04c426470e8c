"""checkpoint_sync names what is wrong with a file, and writes nothing."""

import gzip
import json
import os
import struct

from harness import FAILURE, ProgramTest
from make_checkpoint import frame


def entry(begin=0, end=8, **changes):
    return {"dtype": "F32", "shape": [2], "data_offsets": [begin, end], **changes}


def one_tensor(**changes):
    return frame({"w": entry(**changes)}, bytes(8))


SOUND = frame({"a": entry(0, 8), "b": entry(8, 16)}, bytes(16))
TEXT = json.dumps(entry()).encode()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:e1ff\nsize 35\n"

# A file's contents, and what the error says.
DAMAGED = [
    (b"", "the file is empty"),
    (SOUND[:5], "truncated: 5 bytes cannot hold"),
    (SOUND[:30], "truncated: it holds 22 of its header's"),
    (SOUND[:-3], 'truncated: it holds 13 of 16 bytes of data, and ends in tensor "b"'),
    (SOUND + b"\n", "the last 1 bytes of the file belong to no tensor"),
    (bytes(100), "its header length is 0"),
    (b"\xff" * 8 + SOUND[8:], f"its header length is {2**64 - 1}"),
    (struct.pack("<Q", 100_000_001) + b"{}", "must be from 1 to 100000000"),
    (LFS_POINTER, "a Git LFS pointer; run 'git lfs pull'"),
    (b"PK\x03\x04" + bytes(60), "a zip archive"),
    (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "a PyTorch pickle"),
    (b"GGUF\x03" + bytes(60), "a GGUF model"),
    (gzip.compress(SOUND, mtime=0), "gzip data"),
    (b"<!DOCTYPE html><title>404</title>", "a web page"),
    (b'{\n  "weight_map": {}\n}', "JSON text"),
    (frame(b'{"w": ' + TEXT), "not valid JSON: parse error at line 1, column"),
    (frame(b"{} {}"), "not valid JSON"),
    (frame(b'{"\xff": 1}'), "UTF-8"),
    (frame(b"{}\0junk"), "its byte 2 is zero"),
    (frame(b"\xef\xbb\xbf{}"), "byte-order mark"),
    (frame(b'{"w": 1e999}'), "not valid JSON: number overflow"),
    (frame(b'{"w":' + b"[" * 100_000), "nested too deeply"),
    (frame([]), "not a JSON object"),
    (frame(b'{"w": %s, "w": %s}' % (TEXT, TEXT), bytes(8)), 'the key "w" twice'),
    (frame({"__metadata__": {"step": 7}}), "__metadata__ is not a map of strings"),
    (frame({"\x1b[2J": 3}), 'tensor "\\x1b[2J": its entry is not a JSON object'),
    (frame({"w": {}}), 'tensor "w": "dtype" is missing'),
    (one_tensor(dtype="F33"), 'tensor "w": unknown dtype "F33"'),
    (one_tensor(shape=2), '"shape" is missing, or is not a list'),
    (one_tensor(shape=[-2]), '"shape" must hold whole numbers'),
    (one_tensor(shape=[2.0]), '"shape" must hold whole numbers'),
    (one_tensor(shape=[3]), "float32[3] takes 12 bytes, but its data_offsets span 8"),
    (one_tensor(shape=[2**62, 2**62]), "overflows"),
    (one_tensor(shape=[2] + [1] * 16), "rank over 16"),
    (one_tensor(dtype="F4", shape=[15]), "does not fill whole bytes"),
    (one_tensor(data_offsets=[0]), '"data_offsets" must hold 2 numbers'),
    (one_tensor(data_offsets=[0, 2**64 - 1]), '"data_offsets" must hold whole numbers'),
    (one_tensor(data_offsets=[8, 0]), "[8, 0] end before they begin"),
    (one_tensor(shape=[2**40], end=2**42), "truncated: it holds 8 of"),
    (frame({"a": entry(), "b": entry(4, 12)}, bytes(12)), '"a" and "b" overlap'),
    (frame({"a": entry(), "b": entry()}, bytes(8)), '"a" and "b" overlap'),
    (frame({"a": entry(4, 12)}, bytes(12)), 'a hole of 4 bytes before tensor "a"'),
    (frame({"a": entry(), "b": entry(10, 18)}, bytes(18)), "a hole of 2 bytes"),
]


class DamagedFileTest(ProgramTest):
    def assert_refused(self, path, reason):
        before = sorted(self.folder.iterdir())
        output = self.call("checkpoint_sync", path, self.folder / "out", status=FAILURE)
        self.assertTrue(output.stderr.startswith(f"checkpoint_sync: {path}: "))
        self.assertIn(reason, output.stderr)
        self.assertEqual(output.stderr.count("\n"), 1, output.stderr)
        self.assertEqual(sorted(self.folder.iterdir()), before)

    def test_damaged_contents(self):
        path = self.folder / "model.safetensors"
        for contents, reason in DAMAGED:
            with self.subTest(reason):
                path.write_bytes(contents)
                self.assert_refused(path, reason)

    def test_what_is_no_file(self):
        os.mkfifo(self.folder / "fifo")
        self.assert_refused(self.folder / "fifo", "not a regular file")
        self.assert_refused(self.folder / "missing", "No such file or directory")
        self.assert_refused(self.folder, "it is a directory")
