from pathlib import Path

import pytest

from polytoken.datasets.folders import list_files, read_folder, split_name


@pytest.fixture
def make(tmp_path):
    def make(names):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


def test_files_of_other_kinds_are_counted_once(make):
    folder = make("b/2.PNG a/1.png.gz a/notes.txt a/README a/.DS_Store")
    with pytest.warns(UserWarning, match=r"left out 2 file.*\.txt: 1") as caught:
        assert list_files(folder, [".png"]) == [folder / "a/1.png.gz", folder / "b/2.PNG"]
    assert len(caught) == 1 and len(list_files(folder, ())) == 4


@pytest.mark.parametrize("wrapper", ["", "archive/"])
@pytest.mark.parametrize(
    ("names", "labels", "splits"),
    [
        ("a/1 a/deep/2 b/3", "a a b", None),
        ("Testing/a/1 Val/b/2 train/a/deep/3", "a b a", "test valid train"),
        ("a/dev/1 a/train/2 b/train/deep/3", "a a b", "valid train train"),
        ("train/a/1 train/b/2", "a b", "train train"),
        ("test/test/a/1 train/train/b/2", "a b", "test train"),
        ("test_set/a/1 training_set/b/2", "a b", "test train"),
        ("ctypes/1 ctypes/test/2 unittest/3 unittest/test/4", "ctypes ctypes unittest unittest", None),
        ("json/1 test/support/2", "json test", None),
        ("bus/1 car/2 train/steam/3", "bus car train", None),
        ("invalid/1 valid/2", "invalid valid", None),
        ("cafe\u0301/1 tea/2", "café tea", None),
    ],
)
def test_layouts(make, wrapper, names, labels, splits):
    table = read_folder(make(" ".join(wrapper + name for name in names.split())), ())
    assert table.column("label") == labels.split()
    assert table.columns.get("split") == (splits and splits.split())
    assert not table.errors and all((table.folder / file).is_file() for file in table.column("file"))


@pytest.mark.parametrize(
    ("names", "stray"),
    [
        ("a/1 b/2", "loose"),
        ("wrapper/a/1 wrapper/b/2", "loose"),
        ("train/a/1 train/b/2", "test/3"),
        ("train/a/1 train/b/2", "unlabelled/3"),
        ("train/a/1 test/b/2", "extra/a/3"),
        ("a/train/1 a/test/2 b/train/3", "c/4"),
    ],
)
def test_a_file_outside_the_layout_is_an_error_that_names_it(make, names, stray):
    table = read_folder(make(f"{names} {stray}"), ())
    assert [table.where(index) for index in table.errors] == [str(Path(table.name, stray))]


@pytest.mark.parametrize(("names", "message"), [("", "no files"), ("1 2", "no class"), ("train/1 test/2", "no class")])
def test_a_folder_without_classes_is_refused(make, names, message):
    with pytest.raises(ValueError, match=message):
        read_folder(make(names), ())


def test_split_names():
    cells = [" Train ", "training", "VAL", "dev", "validation.", "ｔｅｓｔ", "holdout", "", None, 1]
    assert list(map(split_name, cells)) == ["train", "train", "valid", "valid", "valid", "test", *[None] * 4]


def test_awkward_folder(shared):
    assert read_folder(shared / "awkward/folder/two_classes", [".png"]).column("label") == [
        "blue",
        "blue",
        "red",
        "red",
    ]
