"""What a disk may hold of a folder after a power cut, worked out from a process's system calls.

It promises only what POSIX does. `fsync` of a file keeps its bytes and not its name; that of a folder keeps
the names in it. It covers what had returned when it began, and counts once it has returned itself. Any other
change may be lost, whatever became of those around it. Only a rename within a folder is atomic.

Writes through `mmap` are not seen. SQLite makes them only to its `-shm` file, which it builds anew.
"""

import random
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from system_calls import SystemCall

TRACED = "/^(open|mkdir|rename|link|unlink|rmdir|write|pwrite64|ftruncate|fsync|fdatasync)(at2?)?$"

# By relative path. A folder is None.
Tree = dict[str, bytes | None]


class Write(NamedTuple):
    offset: int
    data: bytes


class Resize(NamedTuple):
    length: int


class Naming(NamedTuple):
    """None removes a name."""

    entries: dict[str, "Node | None"]


Change = Write | Resize | Naming
# What reaches the disk of a change that was not flushed.
Luck = Callable[[Change, random.Random], Change | None]


def some(change: Change, chance: random.Random) -> Change | None:
    if isinstance(change, Write) and chance.random() < 0.2:
        return Write(change.offset, change.data[: chance.randrange(len(change.data))])
    return change if chance.random() < 0.5 else None


def removals(change: Change, _: random.Random) -> Change | None:
    return change if isinstance(change, Naming) and not any(change.entries.values()) else None


LUCKS: dict[str, Luck] = {
    "nothing": lambda *_: None,
    "removals": removals,
    "names": lambda change, _: change if isinstance(change, Naming) else None,
    "some": some,
}


@dataclass(eq=False)
class Node:
    """A file or a folder, with its whole history. `entries` and `length` are as the process last saw them."""

    is_folder: bool
    changes: list[tuple[int, Change]] = field(default_factory=list)
    flushes: list[SystemCall] = field(default_factory=list)
    entries: dict[str, "Node | None"] = field(default_factory=dict)
    length: int = 0

    def change(self, now: int, change: Change) -> None:
        self.changes.append((now, change))
        match change:
            case Naming(entries):
                self.entries |= entries
            case Write(offset, data):
                self.length = max(self.length, offset + len(data))
            case Resize(length):
                self.length = length

    def surviving(self, cut: int, luck: Luck, chance: random.Random) -> Iterator[Change]:
        flushed = max((call.began for call in self.flushes if call.ended < cut), default=-1)
        for when, change in self.changes:
            if when < cut and (kept := change if when < flushed else luck(change, chance)):
                yield kept


def content(changes: Iterable[Change]) -> bytes:
    held = bytearray()
    for change in changes:
        match change:
            case Write(offset, data):
                held.extend(bytes(max(0, offset - len(held))))
                held[offset : offset + len(data)] = data
            case Resize(length):
                held = held[:length].ljust(length, b"\0")
    return bytes(held)


class Disk:
    """All that the process made in `folder`. `flushed` has the time at which each flush returned."""

    def __init__(self, folder: Path, calls: Iterable[SystemCall]) -> None:
        self.folder, self.root = folder, Node(is_folder=True)
        self.flushed: list[int] = []
        for call in calls:
            if call.result >= 0:
                self.follow(call)

    def find(self, path: Path) -> Node | None:
        if path == self.folder:
            return self.root
        parent = self.find(path.parent)
        return parent and parent.entries.get(path.name)

    def made_folder(self, path: Path, now: int) -> Node:
        """A thread may use a folder before strace reports that another's `mkdir` has returned."""
        if not self.find(path):
            self.made_folder(path.parent, now).change(now, Naming({path.name: Node(is_folder=True)}))
        return self.find(path)

    def follow(self, call: SystemCall) -> None:
        name, texts, now = call.name, call.texts(), call.ended
        if name.endswith(("at", "at2")):
            name = name.rpartition("at")[0]
            texts = [
                at + b"/" + it if it[:1] != b"/" else it
                for at, it in zip(texts[::2], texts[1::2], strict=False)
            ]
        if not texts:
            return
        path = Path(texts[0].decode(errors="replace"))
        if not path.is_relative_to(self.folder):
            return
        node = self.find(path)
        match name:
            case "mkdir":
                self.made_folder(path, now)
            case "open" if "O_CREAT" in call.line and not node:
                self.made_folder(path.parent, now).change(now, Naming({path.name: Node(is_folder=False)}))
            case "open" if "O_TRUNC" in call.line:
                node.change(now, Resize(0))
            # The server's log was open before the trace began.
            case "write" | "pwrite64" if node and call.result:
                offset = node.length if name == "write" else call.last_number
                node.change(now, Write(offset, texts[1][: call.result]))
            case "ftruncate":
                node.change(now, Resize(call.last_number))
            case "fsync" | "fdatasync":
                node.flushes.append(call)
                self.flushed.append(now)
            case "unlink" | "rmdir":
                self.find(path.parent).change(now, Naming({path.name: None}))
            case "link" | "rename":
                target = Path(texts[1].decode())
                assert target.parent == path.parent, f"the model can't move {path} to {target}"
                old_name = {path.name: None} if name == "rename" else {}
                self.find(path.parent).change(now, Naming(old_name | {target.name: node}))

    def after_cut(self, cut: int, luck: Luck, seed: str = "") -> Tree:
        """What is left if the power fails just before the time `cut`."""
        tree, chance = {}, random.Random(seed)

        def walk(folder: Node, prefix: str) -> None:
            entries = {}
            for naming in folder.surviving(cut, luck, chance):
                entries |= naming.entries
            for name, node in entries.items():
                if node and node.is_folder:
                    tree[prefix + name] = None
                    walk(node, f"{prefix}{name}/")
                elif node:
                    tree[prefix + name] = content(node.surviving(cut, luck, chance))

        walk(self.root, "")
        return tree

    def before_cut(self, cut: int) -> Tree:
        """What the process saw at that time."""
        return self.after_cut(cut, lambda change, _: change)

    def read(self) -> Tree:
        paths = self.folder.rglob("*")
        return {str(it.relative_to(self.folder)): None if it.is_dir() else it.read_bytes() for it in paths}

    def rebuild(self, tree: Tree) -> None:
        """In place, since tables store absolute paths."""
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        for name, data in tree.items():
            path = self.folder / name
            path.mkdir() if data is None else path.write_bytes(data)
