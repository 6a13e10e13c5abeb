"""Usage: drop_runtime_versions.py FILE...

An ELF file lists the symbol versions that it needs of the C++ runtime, and manylinux takes that
list for a demand on the system. The bundle brings its own runtime, so this removes the versions
that the oldest supported system lacks. Their symbols then bind to the runtime's default versions,
which are the ones that the linker chose. What a file needs of glibc stays as it is.
"""

import struct
import sys
from pathlib import Path

RUNTIME = {b"libstdc++.so.6", b"libgcc_s.so.1"}
# Those of manylinux_2_28.
NEWEST = {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}

# Elf64_Shdr, Elf64_Verneed and Elf64_Vernaux, little-endian.
SECTION = struct.Struct("<IIQQQQIIQQ")
NEED = struct.Struct("<HHIII")
VERSION = struct.Struct("<IHHII")
SHT_GNU_VERNEED = 0x6FFFFFFE
SHT_GNU_VERSYM = 0x6FFFFFFF
UNVERSIONED = 1


def is_too_new(version: str) -> bool:
    family, _, number = version.rpartition("_")
    return family in NEWEST and tuple(map(int, number.split("."))) > NEWEST[family]


def string_at(elf: bytearray, offset: int) -> bytes:
    return bytes(elf[offset : elf.index(0, offset)])


def drop_from_library(elf: bytearray, need: int, strings: int) -> set[int]:
    """Shortens one library's list of versions, and returns the indices of those that went."""
    revision, count, file, first, following = NEED.unpack_from(elf, need)
    slots = [need + first]
    while len(slots) < count:
        slots.append(slots[-1] + VERSION.unpack_from(elf, slots[-1])[4])
    versions = [VERSION.unpack_from(elf, slot) for slot in slots]
    kept = [v for v in versions if not is_too_new(string_at(elf, strings + v[3]).decode())]
    if not kept:
        raise ValueError("it needs only new versions, and the loader takes no empty list")
    for i, version in enumerate(kept):
        step = slots[i + 1] - slots[i] if i + 1 < len(kept) else 0
        VERSION.pack_into(elf, slots[i], *version[:4], step)
    NEED.pack_into(elf, need, revision, len(kept), file, first, following)
    return {version[2] for version in versions if version not in kept}


def drop_versions(path: Path) -> None:
    elf = bytearray(path.read_bytes())
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    (count,) = struct.unpack_from("<H", elf, 0x3C)
    sections = [SECTION.unpack_from(elf, table + i * SECTION.size) for i in range(count)]
    by_type = {section[1]: section for section in sections}
    if SHT_GNU_VERNEED not in by_type:
        return
    need, _, link, libraries = by_type[SHT_GNU_VERNEED][4:8]
    strings = sections[link][4]
    dropped: set[int] = set()
    for _ in range(libraries):
        _, _, file, _, following = NEED.unpack_from(elf, need)
        if string_at(elf, strings + file) in RUNTIME:
            dropped |= drop_from_library(elf, need, strings)
        need += following
    start, size = by_type[SHT_GNU_VERSYM][4:6]
    for entry in range(start, start + size, 2):
        if struct.unpack_from("<H", elf, entry)[0] in dropped:
            struct.pack_into("<H", elf, entry, UNVERSIONED)
    if dropped:
        path.write_bytes(elf)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        try:
            drop_versions(Path(name))
        except ValueError as error:
            sys.exit(f"{name}: {error}")
