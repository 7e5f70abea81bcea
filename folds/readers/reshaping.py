"""Tables that do not have one row for each image and one column for its class, reshaped so that they do."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from folds.images.decode import ends_as_image
from folds.manifest import NO_HINTS
from folds.readers.columns import distinct_values, label_columns
from folds.tables import Table, is_file_name
from folds.words import is_plain, label_key, may_be_a_subject


def with_a_label_column(table: Table) -> Table:
    """From one-hot columns, or from the name of a list such as `real.txt`."""
    table = _without_one_hot(table)
    if not is_plain(table.file.stem) or may_be_a_subject(table.file.stem) or label_columns(table, NO_HINTS):
        return table
    return replace(table, header=[*table.header, "label"], rows=[[*row, table.file.stem] for row in table.rows])


def _without_one_hot(table: Table) -> Table:
    """A column of 0 and 1 for each class, with one 1 in each row, becomes one column of their names."""
    if len(table.header) < 3:
        return table
    flags = [column for column in range(1, len(table.header)) if distinct_values(table, column) <= {"0", "1"}]
    if len(flags) < max(2, len(table.header) - 2):
        return table
    ones = [[column for column in flags if label_key(row[column]) == "1"] for row in table.rows]
    # Two such columns, as `real` and `fake` or `label` and `is_real`, are two answers to one question.
    if any(len(own) != 1 for own in ones) or (len(set(map(tuple, ones))) < 3 and label_columns(table, NO_HINTS)):
        return table
    kept = [column for column in range(len(table.header)) if column not in flags]
    rows = [
        [*(row[column] for column in kept), table.header[own[0]].strip()]
        for row, own in zip(table.rows, ones, strict=True)
    ]
    return replace(table, header=[*(table.header[column] for column in kept), "label"], rows=rows)


def with_a_row_per_frame(table: Table, column: int, images: Callable[[], list[str]]) -> Table | None:
    """Where rows name videos, whose frames lie in a folder of that name or are named like `clip_03.jpg`.

    The frame's path and its video, which groups the frames, become two more columns.
    """
    videos = [cell.replace("\\", "/").rpartition("/")[2] for cell in table.cells(column)]
    if not all(is_file_name(video) and not ends_as_image(video) for video in videos):
        return None
    stems, frames = {video.rpartition(".")[0] for video in videos}, defaultdict(list)
    for path in images():
        *folders, name = path.split("/")
        owners = [
            re.sub(r"(\.\w+)?[_-](frame)?_?\d+([_-]\d+)*\.\w+$", "", name),
            *(folder.removesuffix(".mp4") for folder in folders[-1:]),
        ]
        frames[next((owner for owner in owners if owner in stems), "")].append(path)
    listed = [
        (line, [*row, path, video])
        for line, video, row in zip(table.lines, videos, table.rows, strict=True)
        for path in frames[video.rpartition(".")[0]]
    ]
    if not listed:
        return None
    lines, rows = map(list, zip(*listed, strict=True))
    video_header = "frame_of" if table.find(("video_id",)) is not None else "video_id"
    return replace(table, header=[*table.header, "frame_path", video_header], rows=rows, lines=lines)
