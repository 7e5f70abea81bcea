import pandas as pd
import pytest

from folds.readers.table_files import read_table

CLEAN = "id,path,label\n007,a.png,NA\nNone,b c.png,real\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN + "Total,,2\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("id,path,label", "ID,Path,LABEL"),
        "My images, exported in May, by me, with love\n\n" + CLEAN,
        "Labels;;\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    table = read_table(tmp_path / "t.csv")
    columns = [table.cells(table.find([name])) for name in ("id", "path", "label")]
    assert columns == [["007", "None"], ["a.png", "b c.png"], ["NA", "real"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"path,label\n", "no rows"),
        (b"path,label\na,b.png,real\n", "line 2: more cells"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_broken_table_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(ValueError, match=f"t.csv.*{cause}"):
        read_table(tmp_path / "t.csv")


FRAME = pd.DataFrame({"path": ["a.png", "b c.png", "d,e.png"], "label": [0, 1, 1]})
SAVERS = {
    "t.txt": lambda file: FRAME.to_csv(file, index=False),
    "t.tab": lambda file: FRAME.to_csv(file, sep="\t"),
    "t.csv.zip": lambda file: FRAME.to_csv(file, index=False),
    "t.xlsx": lambda file: FRAME.to_excel(file, startrow=2, startcol=1, index=False),
    "t.parquet": FRAME.to_parquet,
    "columns.json": FRAME.to_json,
    "records.json": lambda file: FRAME.to_json(file, orient="records"),
    "split.json": lambda file: FRAME.to_json(file, orient="split"),
    "lines.json": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "t.jsonl": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "wide.csv": lambda file: FRAME.assign(workflow="x" * 200_000).to_csv(file, index=False),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_table_reads_the_same_in_any_format(tmp_path, name):
    SAVERS[name](tmp_path / name)
    table = read_table(tmp_path / name)
    assert [table.cells(table.find([name])) for name in FRAME] == [FRAME["path"].tolist(), ["0", "1", "1"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "x/a.png,fake\nx/b c.png,real\n"),
        ("t.txt", "x/a.png fake\nx/b c.png   real \n"),
        ("t.lst", "x/a.png\tfake\nx/b c.png\treal\n"),
        ("t.json", '{"x/a.png": "fake", "x/b c.png": "real"}'),
        ("t.json", '[["x/a.png", "fake"], ["x/b c.png", "real"]]'),
    ],
)
def test_a_list_without_a_header_keeps_its_first_row(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read_table(tmp_path / name).rows == [["x/a.png", "fake"], ["x/b c.png", "real"]]


def test_names_with_spaces_are_not_split_into_columns(tmp_path):
    (tmp_path / "t.txt").write_text("0 (1).jpg\n0 (2).jpg\n1 (1).jpg\n")
    assert read_table(tmp_path / "t.txt").rows == [["0 (1).jpg"], ["0 (2).jpg"], ["1 (1).jpg"]]
