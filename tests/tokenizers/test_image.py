import gzip
import io
import random
import struct
import subprocess
import sys
import warnings
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import polytoken as pt
from polytoken.registry import get_domain
from polytoken.tokenizers.image import patchify, unpatchify

QUARTERS = np.uint8([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 255, 0)]]).repeat(16, 0).repeat(32, 1)
RAMP = np.tile(np.arange(32) * 8, (32, 1))
SIDES = st.integers(1, 40) | st.integers(1, 700)


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def saved(picture, format="PNG", **options):
    stream = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(stream, format, **options)
    return stream.getvalue()


def seen(x, **options):
    """Return the pixels that the tokens hold, without the filling of the last patches."""
    tokens = pt.tokenize("image", x, **options)
    return unpatchify(tokens)[: tokens.info["height"], : tokens.info["width"]].numpy().astype(int)


def png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    original = saved(QUARTERS)
    return original[:12] + header + struct.pack(">I", zlib.crc32(header)) + original[33:]


def test_vit_patches():
    pixels = noise(224, 224)
    tokens = pt.tokenize("image", pixels)
    assert (tokens.features.shape, tokens.features.dtype) == ((196, 16, 16, 3), torch.uint8)
    assert tokens.positions.tolist() == [[row, column] for row in range(14) for column in range(14)]
    assert (tokens.source[16].tolist(), tokens.labels[16]) == ([32, 16, 48, 32], "row 1, column 2")
    assert np.array_equal(tokens.features[16], pixels[16:32, 32:48])
    layout = get_domain("image").layout({"patch": 8})
    assert (layout.feature_shape, layout.axes, layout.encoder) == ((8, 8, 3), 2, "patches")


def test_the_layout_needs_no_pillow():
    code = "import sys, polytoken.registry as r; sys.modules['PIL'] = None; print(r.get_domain('image').layout())"
    assert "(16, 16, 3)" in subprocess.check_output([sys.executable, "-c", code], text=True)


@given(SIDES, SIDES, st.integers(1, 20), st.integers(1, 300), st.integers(1, 6))
def test_patches_fit_the_budget_and_cover_the_picture(height, width, patch, max_patches, tiles):
    tokens = pt.tokenize(
        "image", np.zeros((height, width), np.uint8), patch=patch, max_patches=max_patches, tiles=tiles
    )
    whole = np.prod(tokens.info["grid"])
    assert whole <= max_patches and len(tokens) - whole <= tiles * max_patches
    assert tokens.info.get("tiles", 1) <= tiles
    assert len(tokens.positions.unique(dim=0)) == len(tokens.labels) == len(tokens)
    for boxes in filter(len, (tokens.source[:whole], tokens.source[whole:])):
        covered = np.zeros((height, width), bool)
        for left, top, right, bottom in boxes.tolist():
            assert 0 <= left < right <= width and 0 <= top < bottom <= height
            covered[top:bottom, left:right] = True
        assert covered.all()


@given(st.integers(1, 50), st.integers(1, 50), st.integers(4, 20))
def test_a_picture_that_fits_keeps_every_pixel(height, width, patch):
    pixels = noise(height, width)
    assert np.array_equal(seen(pixels, patch=patch), pixels)
    assert patchify(torch.from_numpy(pixels), patch) == pt.tokenize("image", pixels, patch=patch)


def test_patchify_undoes_unpatchify():
    tokens = pt.tokenize("image", noise(37, 50))
    assert patchify(unpatchify(tokens), 16) == tokens
    assert torch.equal(unpatchify(tokens.take(torch.arange(12).flip(0))), unpatchify(tokens))
    assert patchify(unpatchify(tokens) / 255, 16).features.dtype == torch.float32


@pytest.mark.parametrize(("size", "grid"), [((640, 480), (14, 18)), ((480, 640), (18, 14)), ((9000, 2), (1, 256))])
def test_a_large_picture_keeps_its_proportions(size, grid):
    assert pt.tokenize("image", Image.new("RGB", size)).info["grid"] == grid


def test_fixed_grid():
    tokens = pt.tokenize("image", QUARTERS, grid=[6, 2])
    assert tokens.positions[-1].tolist() == [5, 1] and tokens.source[-1].tolist() == [32, 26, 64, 32]
    assert tokens.features[-1, -1, -1].tolist() == [255, 255, 0]
    assert len(pt.tokenize("image", QUARTERS, grid=20)) == 400


def test_tiles_follow_their_thumbnail():
    pixels = noise(64, 128)
    tokens = pt.tokenize("image", pixels, max_patches=16, tiles=2)
    thumbnail = pt.tokenize("image", pixels, max_patches=16)
    assert tokens.take(slice(len(thumbnail))) == thumbnail
    for index in range(len(thumbnail), len(tokens)):
        left, top, right, bottom = tokens.source[index].tolist()
        assert np.array_equal(tokens.features[index], pixels[top:bottom, left:right])
        assert tokens.labels[index].startswith(f"tile {left // 64},")
    assert tokens.source[len(thumbnail) : -16, 2].max() == 64
    assert pt.tokenize("image", pixels, tiles=4) == pt.tokenize("image", pixels)


def test_every_kind_of_input(tmp_path):
    pixels = noise(20, 30)
    (tmp_path / "a.jpg").write_bytes(saved(pixels))
    (tmp_path / "a.png.gz").write_bytes(gzip.compress(saved(pixels)))
    np.save(tmp_path / "a.npy", pixels)
    tensor = torch.from_numpy(pixels)
    for x in (
        *tmp_path.iterdir(),
        str(tmp_path / "a.jpg"),
        *(saved(pixels, format, lossless=True) for format in ("PNG", "BMP", "TIFF", "WEBP", "PPM")),
        Image.fromarray(pixels),
        *(pixels / 255, pixels.astype(float), pixels.astype(np.int64), pixels.astype(">u2") * 257),
        *(pixels.transpose(2, 0, 1), np.asfortranarray(pixels), np.dstack([pixels, np.full((20, 30), 255)])),
        *(tensor, tensor.permute(2, 0, 1), (tensor / 255).requires_grad_()),
    ):
        assert np.array_equal(seen(x), pixels)
    assert np.array_equal(seen(pixels[:3]), pixels[:3])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation(format, orientation):
    stored = Image.fromarray(QUARTERS)
    stored.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(stored)
    data = saved(QUARTERS, format, exif=stored.getexif(), quality=100 if format != "TIFF" else None, lossless=True)
    for options in ({}, {"patch": 4, "max_patches": 8}, {"patch": 4, "grid": (2, 6)}):
        expected = pt.tokenize("image", np.asarray(upright), **options)
        for x in (data, Image.open(io.BytesIO(data))):
            tokens = pt.tokenize("image", x, **options)
            assert torch.equal(tokens.source, expected.source)
            assert (tokens.features.float() - expected.features).abs().mean() < 12


def test_a_pillow_image_is_left_as_it_was():
    picture = Image.open(io.BytesIO(saved(noise(600, 800), "JPEG")))
    pt.tokenize("image", picture, max_patches=4)
    assert picture.size == (800, 600)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "HSV", "RGBX", "RGBA", "PA"])
def test_colour_modes(mode):
    assert np.abs(seen(Image.fromarray(QUARTERS).convert(mode)) - QUARTERS).max() <= 3


def test_cmyk_with_a_damaged_profile():
    data = saved(Image.fromarray(QUARTERS).convert("CMYK"), "JPEG", icc_profile=b"not a profile")
    with pytest.warns(UserWarning, match="colour profile"):
        assert np.abs(seen(data) - QUARTERS).max() <= 3


def test_transparency():
    alpha = np.uint8([[0, 128, 255]])

    def drawn(level):
        return np.dstack([np.full_like(alpha, level)] * 3 + [alpha])

    assert seen(saved(drawn(0)))[0, :, 0].tolist() == [255, 127, 0]
    assert seen(saved(drawn(0)[..., 2:]))[0, :, 0].tolist() == [255, 127, 0]
    assert seen(saved(drawn(255)))[0, :, 0].tolist() == [0, 128, 255]
    assert seen(Image.new("RGBA", (2, 2))).min() == 255
    assert seen(saved(np.uint16([[0, 9000]]), transparency=9000))[0, :, 0].tolist() == [0, 255]


def test_deep_pixels():
    for data in (saved(np.uint16(RAMP * 257)), saved(np.float32(RAMP / 255), "TIFF"), saved(np.int32(RAMP), "TIFF")):
        assert np.array_equal(seen(data)[..., 0], RAMP)
    assert (np.diff(seen(saved(np.uint16(RAMP * 16)))[0, :, 0]) > 0).all()


def test_only_the_first_frame_is_read():
    data = saved(QUARTERS, "GIF", save_all=True, append_images=[Image.new("RGB", (64, 32))])
    with pytest.warns(UserWarning, match="only the first"):
        assert np.array_equal(seen(data), QUARTERS)


@pytest.mark.filterwarnings("error")
def test_a_200_megapixel_photo():
    tokens = pt.tokenize("image", saved(Image.new("L", (16320, 12240), 99), "JPEG"))
    assert tokens.source[-1, 2:].tolist() == [16320, 12240] and (tokens.features == 99).all()


@pytest.mark.filterwarnings("error")
def test_bombs_are_refused_from_their_header():
    jpeg = bytearray(saved(QUARTERS, "JPEG"))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 60000, 60000)
    for x in (png_header(13000, 13000), png_header(10**6, 10**6), jpeg, np.broadcast_to(0.5, (10**5, 10**5))):
        with pytest.raises(ValueError, match="megapixels"):
            pt.tokenize("image", x)


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (None, "expected a path"),
        (b"", "known format"),
        (saved(noise(64, 64), "JPEG")[:1500], "truncated"),
        (np.zeros((0, 4, 3)), "one image"),
        (np.zeros((2, 8, 8, 3)), "one image"),
        (np.zeros((8, 8, 8)), "one image"),
        (torch.zeros(3, 40, 3), "either end"),
        (np.full((8, 8), np.nan), "NaN"),
        (np.full((8, 8), "a"), "numbers"),
        (np.linspace(-2, 2.6, 64).reshape(8, 8), "scale them"),
        (np.linspace(0, 1.2, 64).reshape(8, 8), "scale them"),
        (Image.new("RGB", (0, 5)), "0 x 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(x, cause):
    with pytest.raises(ValueError, match=cause):
        pt.tokenize("image", x)


@pytest.mark.parametrize(
    "options",
    [
        *({name: value} for name in ("patch", "max_patches", "tiles", "grid") for value in (0, 1.5, "4", 10**9)),
        {"grid": (1, 2, 3)},
        {"grid": 2, "tiles": 2},
    ],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=r"must be|limits|either"):
        pt.tokenize("image", QUARTERS, **options)


@pytest.mark.parametrize(
    ("format", "options"),
    [*((name, {}) for name in ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")), ("TIFF", {"compression": "tiff_lzw"})],
)
def test_damaged_files_give_tokens_or_a_value_error(format, options, capfd):
    draw, refused = random.Random(0), 0
    original = saved(noise(24, 24), format, **options)
    for _ in range(60):
        data = bytearray(original[: draw.choice([None, None, draw.randrange(1, len(original))])])
        for _ in range(3):
            data[draw.randrange(min(len(data), draw.choice([60, len(data)])))] = draw.randrange(256)
        try:
            with warnings.catch_warnings(action="ignore"):
                assert 1 <= len(pt.tokenize("image", data)) <= 256
        except ValueError:
            refused += 1
    assert refused and capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore:.*several frames")
def test_awkward_files(shared, monkeypatch):
    monkeypatch.chdir(shared / "awkward/image")
    alike = {
        ("upright.png", 3): "exif_rotate6.jpg exif_mirror2.jpg cmyk.jpg jpeg_named.png",
        ("upright.png", 0): "palette.png animated.gif hwc_uint8.npy hwc_float01.npy hwc_float255.npy hwc_int16.npy "
        "chw_float01.npy",
        ("gray8.png", 0): "gray16.png gray_float.tiff",
        ("black_on_transparent.png", 0): "hidden_colour.png palette_transparent.png",
    }
    for (reference, tolerance), names in alike.items():
        for name in names.split():
            assert np.abs(seen(name) - seen(reference)).max() <= tolerance, name
    assert np.array_equal(seen("upright.png")[::16, ::24], QUARTERS[::16, ::32])
    assert np.array_equal(seen("gray8.png")[..., 0], RAMP)
    assert (np.diff(seen("gray12_in_16.png")[0, :, 0]) > 0).all()
    assert np.unique(seen("black_on_transparent.png")[..., 0], return_counts=True)[1].tolist() == [256, 768]
    assert seen("bilevel.png")[0, [0, -1], 0].tolist() == [0, 255]
    assert (seen("one_pixel.png") == (200, 100, 50)).all()
    assert np.array_equal(seen("three_rows.npy"), np.broadcast_to((200, 100, 50), (3, 40, 3)))
    assert (seen("strip_3000x2.png")[:, :300] == (255, 0, 0)).all()
    assert seen("odd_50x37.png")[-1, -1].tolist() == [255, 0, 0]
    with pytest.raises(ValueError, match=r"truncated\.jpg"):
        seen("truncated.jpg")


@pytest.mark.filterwarnings("ignore:.*several frames")
def test_real_files(shared):
    folder = shared / "data/formats/image"
    pictures = {path.name: seen(path) for path in folder.iterdir()}
    for name, pixels in pictures.items():
        assert pixels.std() > 0, name
        if name.startswith("hopper"):
            assert np.abs(pixels - pictures["hopper.bmp"]).mean() < 8, name
