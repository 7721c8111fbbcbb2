import pytest

from polytoken.walk import visible_files


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def listing(folder):
    return [file.relative_to(folder).as_posix() for file in visible_files(folder)]


def test_hidden_and_system_files_are_left_out(tmp_path):
    make(tmp_path, "b/2.py", "b/1.py", "a.py", "env/own.py", ".git/x", "b/._1.py", "__MACOSX/a.py", "b/THUMBS.DB")
    make(tmp_path, "b/__pycache__/1.pyc", "node_modules/x.js", "py311/pyvenv.cfg", "py311/lib/x.py", "~$book.xlsx")
    assert listing(tmp_path) == ["a.py", "b/1.py", "b/2.py", "env/own.py"]


def test_the_folder_itself_may_be_hidden(tmp_path):
    make(tmp_path, ".cache/a.py", ".cache/pyvenv.cfg")
    assert listing(tmp_path / ".cache") == ["a.py", "pyvenv.cfg"]


def test_links_are_followed_once_and_never_upwards(tmp_path):
    make(tmp_path, "data/z/1.png", "store/2.png", "private.png")
    data = tmp_path / "data"
    for link, target in [("a", data / "z"), ("z/loop", data), ("up", tmp_path), ("far", tmp_path / "store")]:
        (data / link).symlink_to(target)
    (data / "broken.png").symlink_to(tmp_path / "gone.png")
    (data / "self").symlink_to(data / "self")
    assert listing(data) == ["broken.png", "far/2.png", "self", "z/1.png"]


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        visible_files(tmp_path / "nowhere")
