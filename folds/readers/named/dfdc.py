"""Face crops from the Deepfake Detection Challenge: `original` names the real video that a fake was made from."""

from folds.manifest import GROUP
from folds.tables import Table


def read(table: Table) -> dict[str, list[str]] | None:
    videos, originals = table.find(("videoname", "column 1")), table.find(("original",))
    if videos is None or originals is None or not table.rows[0][videos].endswith(".mp4"):
        return None
    pairs = zip(table.cells(videos), table.cells(originals), strict=True)
    return {f"{GROUP}original": [original if original.endswith(".mp4") else video for video, original in pairs]}
