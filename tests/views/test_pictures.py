import pickle
import re
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import polytoken as pt
from polytoken.cli import main
from polytoken.views import code, lettering, space, text
from polytoken.views.colours import WARM

HOSTILE = '</text><script>alert("x")</script> $\\frac{$ & ]]>'
FULL = "#{:02x}{:02x}{:02x}".format(*WARM)


def parsed(picture):
    return ElementTree.fromstring(picture.svg())


def words(picture):
    return [node.text or "" for node in parsed(picture).findall(".//{*}text")]


def tips(picture, colour=None):
    """The tokens that can be pointed at, or those of one colour."""
    paths = parsed(picture).findall(".//{*}path[{*}title]")
    chosen = [path for path in paths if colour is None or colour in (path.get("fill"), path.get("stroke"))]
    return {int(path[0].text.split(":")[0]) for path in chosen}


def one_hot(tokens, index):
    return np.arange(len(tokens)) == index


@pytest.mark.parametrize("domain", ["text", "image", "points", "molecule"])
def test_every_token_is_drawn_and_a_weight_colours_its_own(domain, samples):
    for x in samples[domain]:
        tokens = pt.tokenize(domain, x)
        assert tips(tokens.plot()) == set(range(len(tokens))) and not any("left out" in n for n in tokens.plot().notes)
        assert tokens.plot().svg() in tokens._repr_html_()
        assert pickle.loads(pickle.dumps(tokens)).plot().svg() == tokens.plot().svg()
        if domain != "image":
            assert tips(tokens.plot(weights=one_hot(tokens, len(tokens) - 1)), FULL) == {len(tokens) - 1}


@given(st.text(max_size=30) | st.text("a 你饕👩‍👧🇨🇳🏽é́\n\r\x00<&", max_size=20))
def test_any_text_is_well_formed_and_its_pieces_spell_it(content):
    tokens = pt.tokenize("text", content)
    picture = tokens.plot()
    assert tips(picture) == set(range(len(tokens)))
    if content and "\r" not in content and not lettering.runs_leftwards(content):
        pieces = [node.text or "" for node in parsed(picture).findall(".//{*}text[@font-family]")]
        assert "".join(pieces).replace(" ", "") == lettering.one_line(content).replace(" ", "")


def test_a_character_that_several_tokens_share_is_drawn_whole():
    assert {"饕", "👩‍👩‍👧", "🇨🇳", "👍🏽"} <= set(words(pt.tokenize("text", "饕👩‍👩‍👧🇨🇳👍🏽").plot()))


def test_users_text_stays_text_in_every_format(tmp_path):
    labelled = pt.TokenSet(domain=HOSTILE, ids=[0, 1], edges=[[0], [1]], labels=["$\\frac{$ <script>", "\ud800"])
    for tokens in (labelled, pt.tokenize("code", f"# {HOSTILE}")):
        tags = {node.tag.split("}")[1] for node in parsed(tokens.plot()).iter()}
        assert tags <= {"svg", "rect", "g", "path", "title", "text"}
        assert any("$\\frac{$" in word for word in words(tokens.plot()))
    for name, start in {"a.PNG": b"\x89PNG", "a.pdf": b"%PDF", "a.svg": b"<svg", "<b>.html": b"<!doctype"}.items():
        labelled.plot(tmp_path / name)  # mathtext would refuse the open brace
        content = (tmp_path / name).read_bytes()
        assert content.startswith(start) and b"<script" not in content and b"<b>" not in content


def test_a_png_shows_the_weighted_patch_where_it_lies(tmp_path):
    tokens = pt.tokenize("image", np.zeros((32, 48, 3), np.uint8))
    tokens.plot(tmp_path / "a.png", weights=one_hot(tokens, 2))
    pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGB"), int)
    grey, warm = (pixels == 90).all(2), (pixels[..., 0] - pixels[..., 2] > 100) & (pixels[..., 0] < 220)
    rows, columns = np.nonzero(warm)
    assert rows.mean() < np.nonzero(grey)[0].mean() and columns.mean() > np.nonzero(grey)[1].mean()
    assert warm.sum() == pytest.approx(grey.sum() / 5, rel=0.1)


def test_a_png_says_when_no_font_has_a_character(tmp_path):
    with pytest.warns(UserWarning, match="no installed font"):
        pt.tokenize("text", "\U0010fffd").plot(tmp_path / "a.png")


def test_code_shows_its_source_and_the_relations_asked_for(tmp_path):
    (tmp_path / "a.py").write_bytes("def f(x):\r\n\treturn x  # 你好\r\n".encode())
    (tmp_path / "b.py").write_text("from a import f\nf(1)\n")
    (tmp_path / "c.py").write_text("")
    for unit in ("function", "token", "node"):
        tokens = pt.tokenize("code", tmp_path, unit=unit)
        assert {"a.py", "b.py", "callee"} <= set(shown := words(tokens.plot())) and "# 你好" in "".join(shown)
    assert "parent" in words(tokens.plot(relations=["parent"])) and "callee" not in words(tokens.plot(relations=[]))
    index = list(tokens.labels).index("1")
    assert tips(tokens.plot(weights=one_hot(tokens, index)), FULL) == {index}
    later = words(tokens.take(slice(tokens.info["files"]["b.py"], None)).plot())
    assert "import" in later and "return" not in later
    far = pt.tokenize("code", "x = 1" + "\n" * 20 + "print(x)")
    assert "definition" not in words(far.plot()) and "arrows are left out" in far.plot().notes[-1]
    assert "definition" in words(far.plot(relations="definition"))
    assert "code: 1 token" in words(pt.tokenize("code", "").plot())
    with pytest.raises(ValueError, match=r"no relation 'calls'.*callee"):
        tokens.plot(relations=["calls"])


@pytest.mark.parametrize("options", [{"hydrogens": True}, {"unit": "bond"}, {"conformer": True}])
@pytest.mark.parametrize("smiles", ["[2H]OC([H])=O.[Na+]", "[H][H]"])
def test_a_molecule_is_drawn_under_any_options(smiles, options):
    tokens = pt.tokenize("molecule", smiles, **options)
    assert tips(tokens.plot()) == set(range(len(tokens))) and len(words(tokens.plot())) == 1  # no list of labels


@given(st.integers(1, 12), st.integers(0, 3), st.booleans(), st.booleans(), st.integers(0, 99))
def test_any_other_domain_gets_a_picture(count, axes, placed, related, seed):
    rng = np.random.default_rng(seed)
    tokens = pt.TokenSet(
        domain="other",
        features=rng.integers(2, size=(count, 3)).astype(np.float32),
        positions=rng.integers(3, size=(count, axes)) if axes else None,
        coords=rng.integers(2, size=(count, 3)) if placed else None,
        edges=rng.integers(count, size=(2, seed % 9)) if related else None,
    )
    with warnings.catch_warnings(action="error"):
        for picture in (tokens.plot(), tokens.plot(weights=rng.normal(size=count))):
            assert tips(picture) == set(range(count)) and not re.search("nan|inf", picture.svg())


def test_large_inputs_are_drawn_in_part_and_say_so():
    rng, count = np.random.default_rng(0), 50_001
    edges = rng.integers(count, size=(2, 4 * count))
    large = [
        pt.tokenize("text", "word " * 3 * text.MOST_TOKENS),
        pt.tokenize("code", "x = 1\n" * 3 * code.MOST_LINES),
        pt.TokenSet(domain="cloud", ids=np.zeros(count, int), coords=rng.normal(size=(count, 3)), edges=edges),
        pt.tokenize("graph", {"edge_index": edges}),
    ]
    for tokens in large:
        picture = tokens.plot()
        assert len(tips(picture)) <= space.MOST_TOKENS + 41 and "left out" in " ".join(words(picture))
    assert len(large[0]) - 1 in tips(large[0].plot(weights=one_hot(large[0], len(large[0]) - 1)), FULL)


def test_inspect_draws_and_refuses_before_any_work(tmp_path, capsys):
    def inspect(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["inspect", *map(str, arguments)])
        return stop.value.code, capsys.readouterr().err

    assert inspect("molecule", "--content", "CCO", "--out", tmp_path / "new" / "a.svg") == (0, "")
    assert (tmp_path / "new" / "a.svg").read_text() == pt.tokenize("molecule", "CCO").plot().svg()
    assert "must end in .png" in inspect("molecule", "--content", "C(", "--out", tmp_path / "a.jpg")[1]
    Image.new("RGB", (8, 8)).save(photo := tmp_path / "photo.png")
    assert "is the input" in inspect("image", photo, "--out", photo)[1] and Image.open(photo).size == (8, 8)
    with pytest.raises(ValueError, match="3 finite numbers"):
        pt.tokenize("molecule", "CCO").plot(weights=[1, np.nan, 2])
