"""Decompress a request's body, within a limit."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import zstandard

from mastwatch.server.receivers.refusals import RefusedError


class _Codec(NamedTuple):
    start: Callable[[], Any]
    piece: int
    """How many bytes are decompressed at a time.

    That many cannot expand to much more than 16 MiB, which bounds how far a body can exceed the limit.
    """


# With 32 added, zlib reads a gzip or a zlib header, whichever is there.
_ZLIB = _Codec(lambda: zlib.decompressobj(zlib.MAX_WBITS + 32), 16 * 1024)
CODECS = {
    "gzip": _ZLIB,
    "x-gzip": _ZLIB,
    "deflate": _ZLIB,
    "zstd": _Codec(lambda: zstandard.ZstdDecompressor().decompressobj(), 512),
}


def unpack(body: bytes, compression: str, limit: int) -> bytes | None:
    """Decompress a body, which may be several streams joined together. Return `None` if it exceeds `limit` bytes."""
    codec, unpacked = CODECS[compression], io.BytesIO()
    stream = codec.start()
    try:
        for start in range(0, len(body), codec.piece):
            piece = body[start : start + codec.piece]
            while piece:
                if stream.eof:
                    stream = codec.start()
                unpacked.write(stream.decompress(piece))
                if unpacked.tell() > limit:
                    return None
                piece = stream.unused_data
    except (zlib.error, zstandard.ZstdError) as error:
        raise RefusedError("bad_request", f"the body is not compressed as it says: {error}") from None
    if body and not stream.eof:
        raise RefusedError("bad_request", "the compressed body is cut short")
    return unpacked.getvalue()
