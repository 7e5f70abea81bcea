"""Telling a JPEG that lacks only its end marker, as some phones' panoramas do, from one that was cut short.

Pillow's `LOAD_TRUNCATED_IMAGES` would accept both, and in every thread at once.
"""

import hashlib
import io
import itertools
import re

from PIL import Image

END = b"\xff\xd9"
START_OF_SCAN, STARTS_OF_FRAME = 0xDA, (0xC0, 0xC1, 0xC2)
# Within a scan, 0xFF is followed by a zero or by a restart marker.
MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# More than one group of blocks can take, since its first blocks may lie outside the picture.
FILLER_BYTES = 4096
RESTARTS = [bytes([0xFF, 0xD0 + number]) for number in range(8)]
# Made-up scan data. It has restart markers in case the file stops just before one, and starts at different ones,
# since a decoder skips data if the marker is a little ahead of the one that it expects.
FILLERS = [
    data + data.join(RESTARTS[first:] + RESTARTS[:first]) + data
    for first, data in [(0, b"\xaa" * FILLER_BYTES), (3, b"\x6d" * FILLER_BYTES), (6, b"\xf3" * FILLER_BYTES)]
]


def with_end_marker(content: bytes) -> bytes | None:
    """The JPEG up to the end of its last scan, properly ended. None if any of its pixels are missing."""
    if (end := _end_of_scans(content)) is None:
        return None
    # A decoder that runs out of data reads on into the filler, and then the pixels depend on it.
    try:
        outcomes = {_decoded_digest(content[:end] + filler + END) for filler in [b"", *FILLERS]}
    except OSError:
        return None
    return content[:end] + END if len(outcomes) == 1 else None


def _end_of_scans(content: bytes) -> int | None:
    """None unless the scans cover every coefficient of every component, down to its last bit."""
    position, missing = 2, set[tuple[int, int]]()
    while marker := MARKER.search(content, position):
        kind, start = marker[0][1], marker.end()
        position = start + int.from_bytes(content[start : start + 2])
        segment = content[start + 2 : position]
        if position > len(content):
            return None
        if kind in STARTS_OF_FRAME:
            missing = set(itertools.product(segment[6::3], range(64)))
        elif kind == START_OF_SCAN and len(segment) >= 6:
            components, (first, last, bits) = segment[1:-3:2], segment[-3:]
            if bits % 16 == 0:
                missing -= set(itertools.product(components, range(first, last + 1)))
            if not missing:
                following = MARKER.search(content, position)
                return following.start() if following else len(content.rstrip(b"\xff"))
    return None


def _decoded_digest(content: bytes) -> bytes:
    with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
        digest = hashlib.sha256()
        for top in range(0, image.height, 256):  # a panorama is too large to copy whole
            digest.update(image.crop((0, top, image.width, top + 256)).tobytes())
        return digest.digest()
