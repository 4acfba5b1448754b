"""Payloads in sealed memory files, and the socket that carries their descriptors. Linux only.

A descriptor is sent just before the packet that refers to it, and is taken from the socket only
when that packet is read. So the receiver never waits, and never holds one that nothing refers to.

Each datagram is padded in proportion to its file. The socket's small send buffer thereby bounds the
memory that waits in it, and the kernel tells a sender when there is room again.
"""

import contextlib
import fcntl
import mmap
import os
import socket
import struct
import sys
import termios
from collections.abc import Callable

_SEALS = fcntl.F_SEAL_WRITE | fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW
_HUGE_PAGE = 2 << 20
_BLOCK = 512
_NUMBER, _DESCRIPTOR = struct.Struct(">I"), struct.Struct("i")
_SEND_BUFFER = 32 << 10
_BYTES_A_PADDING_BYTE = 512  # so the buffer stands for 16 MiB
_LONGEST_DATAGRAM = _SEND_BUFFER * 3 // 4


class BadMemory(Exception):
    """The peer has not sent what it said it had."""


class Lease:
    """A share of a budget, for as long as anything refers to it."""

    def __init__(self, shares: dict[int, int], size: int) -> None:
        self._shares = shares
        shares[id(self)] = size

    def __del__(self) -> None:
        del self._shares[id(self)]


class Budget:
    def __init__(self, most_payloads: int, most_bytes: int) -> None:
        self.most_payloads, self.most_bytes = most_payloads, most_bytes
        self._shares: dict[int, int] = {}

    def lease(self, size: int) -> Lease | None:
        sizes = [*self._shares.values(), size]
        is_within = len(sizes) <= self.most_payloads and sum(sizes) <= self.most_bytes
        return Lease(self._shares, size) if is_within else None


class _Mapping(mmap.mmap):
    lease: Lease | None


class Memory:
    """A payload that nobody can change. Its descriptor is closed with the last reference."""

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor, self._size = descriptor, size
        self.lease: Lease | None = None

    @classmethod
    def of(cls, data: bytes) -> "Memory":
        memory = cls(os.memfd_create("tbus", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING), len(data))
        if os.write(memory.descriptor, data) < len(data):
            raise OSError("the payload does not fit a memory file")
        fcntl.fcntl(memory.descriptor, fcntl.F_ADD_SEALS, _SEALS)
        return memory

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return os.pread(self.descriptor, self._size, 0)  # the file's position is shared

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (bytes(self),)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.descriptor)

    def view(self) -> memoryview:
        try:
            mapping = _Mapping(self.descriptor, self._size, mmap.MAP_PRIVATE, mmap.PROT_READ)
        except OSError:  # it needs a descriptor of its own
            return memoryview(bytes(self))
        mapping.lease = self.lease
        return memoryview(mapping)


class Spare:
    """A descriptor to give up for a moment. The kernel drops one that finds no room to arrive."""

    def __init__(self) -> None:
        self._memory: Memory | None = Memory.of(b"")
        self.device = os.fstat(self._memory.descriptor).st_dev  # of every ordinary memory file

    def give_up(self) -> None:
        self._memory = None

    def regain(self) -> bool:
        with contextlib.suppress(OSError):
            self._memory = self._memory or Memory.of(b"")
        return self._memory is not None


class Channel:
    def __init__(self, sock: socket.socket, spare: Spare, most_skipped: int) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER // 2)  # Linux doubles it
        self.socket, self._spare, self._most_skipped = sock, spare, most_skipped
        self._number = 0

    def send(self, memory: Memory) -> int:
        """Gives the descriptor's number. Raises BlockingIOError while the peer is behind."""
        self._number = (self._number + 1) % (1 << 8 * _NUMBER.size)
        datagram = _NUMBER.pack(self._number).ljust(datagram_size(len(memory)), b"\0")
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(memory.descriptor)
        self.socket.sendmsg([datagram], [rights], socket.MSG_NOSIGNAL)
        return self._number

    def unread(self) -> int:
        """At least the size of the datagrams that the peer has yet to take."""
        return int.from_bytes(fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4)), sys.byteorder)

    def take(self, number: int, size: int, lease: Lease | None) -> Memory | bytes:
        """A copy, if there is no lease or no descriptor to spare. Raises BadMemory."""
        self._spare.give_up()
        try:
            memory = self._find(number, size)
            self._check(memory)
            if lease and self._spare.regain():
                memory.lease = lease
                return memory
            data = bytes(memory)
            del memory
            return data
        except BlockingIOError:
            raise BadMemory(f"descriptor {number} was not sent") from None
        except OSError as error:
            raise BadMemory(f"descriptor {number} is no memory file: {error.strerror}") from None
        finally:
            self._spare.regain()

    def _find(self, number: int, size: int) -> Memory:
        room = socket.CMSG_LEN(_DESCRIPTOR.size)  # the kernel closes those that do not fit
        for _ in range(self._most_skipped + 1):
            try:
                data, rights, flags, _ = self.socket.recvmsg(
                    _NUMBER.size, room, socket.MSG_CMSG_CLOEXEC
                )
            except ConnectionResetError:  # told once, ahead of what a peer sent before it went
                continue
            found = [Memory(_DESCRIPTOR.unpack(it)[0], size) for _, _, it in rights if it]
            if data == _NUMBER.pack(number):
                if not found or flags & socket.MSG_CTRUNC:
                    raise BadMemory(f"datagram {number} did not bring exactly one descriptor")
                return found[0]
            found.clear()
        raise BlockingIOError

    def _check(self, memory: Memory) -> None:
        descriptor = memory.descriptor
        if fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & _SEALS != _SEALS:
            raise BadMemory("its file is not sealed against writing, shrinking and growing")
        status, mode = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
        if status.st_dev != self._spare.device or mode not in (os.O_RDONLY, os.O_RDWR):
            raise BadMemory("its file is not ordinary memory that can be read")
        if status.st_size != len(memory) or status.st_blocks * _BLOCK > len(memory) + _HUGE_PAGE:
            raise BadMemory(f"its file does not have the {len(memory)} bytes that it states")


def datagram_size(payload_size: int) -> int:
    return min(payload_size // _BYTES_A_PADDING_BYTE, _LONGEST_DATAGRAM)
