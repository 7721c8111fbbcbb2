import gzip

import pytest

from polytoken.files import decode, read_bytes, read_text, suffix, written_whole

WESTERN = "name,note\r\nMüller,“café” at 25°C\r\n"
CHINESE = "文本,标签\n今天天气很好,正面\n我們去圖書館,中性\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((WESTERN, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *((CHINESE, encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "gbk")),
        *((text, "utf-8") for text in ("", "a", "é", "😀", "a\0b", "\x1b[31mred\x1b[0m", "┌──┐\n│  │", "+AGE-")),
        ("“quoted” café", "cp1252"),
        *((f"smiles,y,name\nCCO,1.5,{name}\nCCN,2.5,amine\n", "cp1252") for name in ("é", "è", "Søren", "cm³", "µM")),
        ("/* é */\n", "cp1252"),
        *((text, encoding) for text in ("Help me change my PIN. €5", "25°C") for encoding in ("utf-8", "cp1252")),
        ("текст,метка\nсегодня хорошая погода,да\n", "cp1251"),
        ("テキスト,ラベル\n今日はいい天気です,はい\n", "cp932"),
        ("text,y\ncharset=windows-1252 is what I use,1\nnaïve,0", "utf-8"),
    ],
)
def test_decode(text, encoding):
    assert decode(text.encode(encoding), "notes.txt") == text


def test_binary_data_is_refused_by_name():
    with pytest.raises(ValueError, match=r"photo\.txt: not text"):
        decode(bytes(range(256)) * 4, "photo.txt")


def test_gzip_is_unpacked_and_counts_against_the_limit(tmp_path):
    path = tmp_path / "DATA.CSV.GZ"
    path.write_bytes(gzip.compress(b"a" * 1000))
    assert (suffix(path), read_text(path)) == (".csv", "a" * 1000)
    with pytest.raises(ValueError, match="larger than the limit"):
        read_bytes(path, limit=999)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged gzip"):
        read_bytes(path)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), written_whole(path) as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("padding", [0, 13_106, 300_000])
@pytest.mark.parametrize(
    ("encoding", "last"),
    [
        ("utf-8", "é"),
        ("utf-8", "5 µM"),
        ("utf-8", "水"),
        ("cp1252", "Jürgen’s café"),
        ("utf-16", "水"),
        ("utf-8-sig", "é"),
    ],
)
def test_the_encoding_is_found_however_late_it_shows(encoding, last, padding):
    text = "a,12\n" * padding + f"b,{last}\n"
    assert decode(text.encode(encoding), "table") == text
