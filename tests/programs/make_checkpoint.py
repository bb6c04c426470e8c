#!/usr/bin/env python3
"""Writes a small .safetensors file that holds every dtype and awkward case."""

import argparse
import json
import math
import random
import struct
from pathlib import Path

DTYPES_BY_BITS = {
    4: ["F4"],
    6: ["F6_E2M3", "F6_E3M2"],
    8: ["BOOL", "U8", "I8"]
    + ["F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0"],
    16: ["U16", "I16", "F16", "BF16"],
    32: ["U32", "I32", "F32"],
    64: ["U64", "I64", "F64", "C64"],
}
BITS = {name: bits for bits, names in DTYPES_BY_BITS.items() for name in names}

# In the order of their data. The largest fills more than one staging buffer.
SAMPLE_TENSORS = [
    ("empty.first", "F32", [0]),
    ("embedding", "BF16", [2053, 1031]),
    ("odd", "U8", [7]),
    ("scalar", "F64", []),
    ("empty.b", "I64", [3, 0, 5]),
    ("empty.a", "F16", [0, 0]),
    *((f"dtype.{name}", name, [3, 4]) for name in BITS),
    ('naïve "名前"\n', "F32", [300, 200]),
    ("", "I8", [1] * 16),
    ("empty.last", "U8", [0]),
]


def frame(header, data=b""):
    """A file of `header`, which is JSON text or a value, and `data`."""
    if not isinstance(header, bytes):
        header = json.dumps(header).encode()
    return struct.pack("<Q", len(header)) + header + data


def checkpoint(tensors=SAMPLE_TENSORS):
    """A file that a program which rewrote the header would not reproduce."""
    generator = random.Random(0)
    entries = [("__metadata__", {"format": "pt", "note": "é"})]
    end = 0
    for name, dtype, shape in tensors:
        begin, end = end, end + math.prod(shape) * BITS[dtype] // 8
        entry = {"shape": shape, "data_offsets": [begin, end], "dtype": dtype}
        entries.append((name, entry))
    generator.shuffle(entries)
    header = json.dumps(dict(entries), indent=1, ensure_ascii=False) + " " * 13
    return frame(header.encode(), generator.randbytes(end))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.parse_args().output.write_bytes(checkpoint())
