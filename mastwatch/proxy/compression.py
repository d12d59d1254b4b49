"""Decompress a copy of a body in order to read it. What is forwarded is never decompressed."""

from __future__ import annotations

import zlib
from collections.abc import Callable

import brotli
import zstandard

# A piece of this size cannot grow past about 8 MB in zstd, whose streaming decoder takes no limit.
_ZSTD_PIECE_BYTES = 256
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS


class UnreadableError(ValueError):
    """The encoding is not known, the data is damaged, or it unpacks to more than the limit."""


class Decompressor:
    def __init__(self, encoding: str, limit: int) -> None:
        self._room = limit
        self._decompress: Callable[[bytes], bytes]
        match encoding.strip().lower():
            case "" | "identity":
                self._decompress = lambda data: data
            case "gzip" | "x-gzip" | "deflate":
                inflate = zlib.decompressobj(_ZLIB_OR_GZIP).decompress
                self._decompress = lambda data: inflate(data, self._room + 1)
            case "br":
                process = brotli.Decompressor().process
                self._decompress = lambda data: process(data, output_buffer_limit=self._room + 1)
            case "zstd":
                self._zstd = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
                self._decompress = self._from_zstd
            case _:
                raise UnreadableError

    def feed(self, data: bytes) -> bytes:
        try:
            unpacked = self._decompress(data)
        except (zlib.error, brotli.error, zstandard.ZstdError):
            raise UnreadableError from None
        self._room -= len(unpacked)
        if self._room < 0:
            raise UnreadableError
        return unpacked

    def _from_zstd(self, data: bytes) -> bytes:
        unpacked = bytearray()
        for start in range(0, len(data), _ZSTD_PIECE_BYTES):
            unpacked += self._zstd.decompress(data[start : start + _ZSTD_PIECE_BYTES])
            if len(unpacked) > self._room:
                break
        return bytes(unpacked)
