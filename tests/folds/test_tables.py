import pytest

from folds.tables import read_table

CLEAN = "id,path,label\n007,a.png,NA\nNone,b c.png,real\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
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
