"""Reads what `strace -f` writes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# With `-xx`, both a quoted string and the path after a descriptor are all escapes.
TEXT = re.compile(r'["<](\\x[^">]*)[">]')


class SystemCall(NamedTuple):
    """`began` and `ended` are lines of the trace, which serve as its clock."""

    began: int
    ended: int
    line: str

    @property
    def name(self) -> str:
        return self.line.partition("(")[0]

    @property
    def result(self) -> int:
        """Negative if it failed, or never returned."""
        found = re.match(r"\d+", self.line.rpartition(" = ")[2])
        return int(found[0]) if found else -1

    @property
    def last_number(self) -> int:
        """The last argument, such as an offset or a length."""
        return int(self.line.rpartition(", ")[2].partition(")")[0])

    def texts(self) -> list[bytes]:
        """The paths and buffers among its arguments, in a trace made with `-y -xx`."""
        arguments = self.line.rpartition(" = ")[0]
        return [bytes.fromhex(text.replace("\\x", "")) for text in TEXT.findall(arguments)]


def finished_calls(trace: Path) -> Iterator[SystemCall]:
    """In the order in which they returned. A call that another thread's interrupted is put together."""
    unfinished = {}
    for now, line in enumerate(trace.read_text().splitlines()):
        thread, call = line.split(maxsplit=1)
        if call.endswith(" <unfinished ...>"):
            unfinished[thread] = now, call.removesuffix(" <unfinished ...>")
        elif call.startswith("<..."):
            began, start = unfinished.pop(thread)
            yield SystemCall(began, now, start + call.partition(" resumed>")[2])
        else:
            yield SystemCall(now, now, call)
