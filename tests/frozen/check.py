"""Guards the frozen samples and recordings.

check.py names   fails if the public headers declare a name that no sample uses.
check.py sums    fails if a frozen file differs from SHA256SUMS, or is not in it.

Names are compared without their scopes, so a new overload, or a method that
shares its name with one that is used, has to be added to a sample by hand.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

FROZEN = Path(__file__).resolve().parent
TESTS = FROZEN.parent
HEADERS = TESTS.parent / "tensorpipe_like"

NOT_API = {"Errand", "OffloadErased"}
KEYWORDS = {
    "const",
    "final",
    "noexcept",
    "operator",
    "override",
    "static_assert",
    "void",
}
NOT_CODE = re.compile(
    r'//[^\n]*|/\*.*?\*/|R"\(.*?\)"|"(?:\\.|[^"\\])*"|(?<!\w)\'(?:\\.|[^\'\\])*\'',
    re.DOTALL,
)
CLOSERS = {"(": ")", "{": "}", "[": "]"}


def code_of(path: Path) -> str:
    return NOT_CODE.sub(" ", path.read_text(encoding="utf-8"))


def skip_group(opener: str, tokens: Iterator[str]) -> None:
    for token in tokens:
        if token == CLOSERS[opener]:
            return
        if token in CLOSERS:
            skip_group(token, tokens)


def names_in_scope(tokens: Iterator[str], public: bool) -> set[str]:
    """Takes the tokens up to the scope's closing brace."""
    names: set[str] = set()
    seen: list[str] = []  # Of this declaration, without what is in brackets.
    for token in tokens:
        if token == ":" and seen in (["public"], ["protected"], ["private"]):
            public = seen.pop() != "private"
            continue
        follows_name = token in "({[=;,:}" and seen and seen[-1].isidentifier()
        if public and follows_name and {"=", ":", "namespace"}.isdisjoint(seen):
            if seen[-2:-1] != ["::"]:
                names.add(seen[-1])
        if token == "}":
            break
        if token == "{" and "namespace" in seen:
            inner = names_in_scope(tokens, True)
            names |= inner if seen[-1] == "tensorpipe_like" else set()
        elif (
            token == "{" and "(" not in seen and {"class", "struct", "enum"} & set(seen)
        ):
            inner = names_in_scope(tokens, "class" not in seen or "enum" in seen)
            names |= inner if public else set()
        elif token in CLOSERS:
            skip_group(token, tokens)
        # The commas after a colon are between bases, or a constructor's initialisers.
        ends = token in "{;" or (token == "," and ":" not in seen)
        seen = [] if ends else [*seen, token]
    return names


def public_names(header: Path) -> set[str]:
    code = code_of(header).replace("\\\n", " ")
    macros = set(re.findall(r"^#define (TPL_(?!INTERNAL_)\w+)", code, re.MULTILINE))
    code = re.sub(r"^#.*|\btemplate <[^>]*>", "", code, flags=re.MULTILINE)
    tokens = iter(re.findall(r"\w+|::|==|\S", code))
    return (macros | names_in_scope(tokens, True)) - KEYWORDS - NOT_API


def check_names() -> Iterator[str]:
    used: set[str] = set()
    for path in FROZEN.rglob("*"):
        if path.suffix in (".h", ".cc"):
            used.update(re.findall(r"\w+", code_of(path)))
    if "AsyncSend" not in public_names(HEADERS / "pipe.h"):
        yield "The headers could not be parsed."
    for header in sorted(HEADERS.glob("*.h")):
        for name in sorted(public_names(header) - used):
            yield f"{header.name}: no sample uses {name}. Use it in a new file under tests/frozen."


def check_sums() -> Iterator[str]:
    listed = set()
    for line in (FROZEN / "SHA256SUMS").read_text(encoding="utf-8").splitlines():
        digest, name = line.split(maxsplit=1)
        path = TESTS / name
        listed.add(path)
        if not path.is_file():
            yield f"{name} is frozen, and is missing."
        elif hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            yield f"{name} is frozen, and has been edited."
    for path in sorted({*FROZEN.glob("v*/**/*"), *TESTS.glob("wire/v*/**/*")} - listed):
        if path.suffix in (".h", ".cc", ".txt"):
            yield f"{path.relative_to(TESTS)} is not in SHA256SUMS."


if __name__ == "__main__":
    problems = list({"names": check_names, "sums": check_sums}[sys.argv[1]]())
    sys.exit("\n".join(problems) or None)
