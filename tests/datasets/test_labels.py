import pytest

from maf.core.errors import MafError
from maf.datasets.labels import read_labels
from maf.imagery.find import find_images


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_clutter_is_neither_a_class_nor_an_image(tmp_path):
    touch(tmp_path, "a/1.JPG", "b/deep/2.TiF", ".ipynb_checkpoints/3.jpg", "__MACOSX/a/4.jpg", "a/._1.jpg")
    touch(tmp_path, "a/1.tif.ovr", "a/1.tif.aux.xml", "a/Thumbs.db", "a/.ipynb_checkpoints/5.jpg")
    assert [(example.path[-5:], example.label) for example in read_labels(tmp_path)] == [("1.JPG", "a"), ("2.TiF", "b")]


def test_each_image_is_found_once_through_links_and_repeats(tmp_path):
    touch(tmp_path, "in/z/1.png", "in/y/1.png", "elsewhere/2.png", "beside.png")
    for link, target in {
        "in/z/loop": "in",
        "in/alias": "in/z",
        "in/more": "elsewhere",
        "in/up": ".",
        "in/self": "in/self",
    }.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    found = find_images([tmp_path / "in/y/1.png", tmp_path / "in", tmp_path / "in/z", tmp_path / "in/z/1.png"])
    assert [each.name.removeprefix(f"{tmp_path}/in/") for each in found] == ["y/1.png", "more/2.png", "z/1.png"]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/1.png,01\nx/2.png,1\nx/3.png,NA\n",
        "\ufeffPath;Label\r\nx/1.png;01\r\nx\\2.png;1\r\nx/3.png;NA\r\n;\r\n",
        'sep=,\n"label", "File Name",\n01 , x/1.png,\n\n"1",x/2.png,\nNA,x/3.png,',
        "path\tlabel\rx/1.png\t01\rx/2.png\t1\rx/3.png\tNA",
    ],
)
def test_table_reads_the_same_however_it_was_saved(text, tmp_path):
    touch(tmp_path, "x/1.png", "x/2.png", "x/3.png")
    (tmp_path / "labels.csv").write_bytes(text.encode())
    found = [(example.path, example.label) for example in read_labels(tmp_path / "labels.csv")]
    assert found == [(f"{tmp_path}/x/{number}.png", label) for number, label in enumerate(["01", "1", "NA"], 1)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\n1.png,a\n\ngone.png,b\n", "row 4: there is no file"),
        (b"path,label\n1.png,\n", "row 2: it has no label"),
        (b"path,label\n1.png,Forest\n1.png,forest\n", "row 3: the label forest is spelt Forest"),
        (b"path,label\n1.png,sea, lake\n", "row 2: it has more cells"),
        (b"path,label,split\n1.png,a,dev\n", "row 2: the split dev"),
        (b"path,label,split\n1.png,a,train\n1.png,a, \n", "row 3: it has no split"),
        (b"path;label;lat;lon\n1.png;a;148,2;9,1\n", "row 2: .* is not a position"),
        (b'path,label\n1.png,"a\n1.png,b\n', "quotation mark"),
        ("path,label\n1.png,forêt\n".encode("cp1252"), "not UTF-8"),
        (b"1.png,a\n", "must name the columns"),
    ],
)
def test_bad_table_names_the_row_and_the_cause(content, cause, tmp_path):
    touch(tmp_path, "1.png")
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(MafError, match=cause):
        read_labels(tmp_path / "labels.csv")
