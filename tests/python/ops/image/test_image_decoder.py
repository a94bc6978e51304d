"""ImageDecoder, against Pillow."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import tenon
from graphs import load, make_model, normal, run

FORMATS = ["BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"]


def encode(file_format, mode="RGB", **options):
    pixels = (normal(21, 35, 4).cumsum(1) * 20 + 128).clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(pixels)
    stream = io.BytesIO()
    picture = picture if mode == "RGBA" else picture.convert("RGB").convert(mode)
    picture.save(stream, file_format, **options)
    return stream.getvalue()


def decode(data, pixel_format="RGB"):
    body = f'y = ImageDecoder<pixel_format = "{pixel_format}">(x)'
    return run(body, {"x": np.frombuffer(data, np.uint8)})


def assert_like_pillow(data):
    picture = Image.open(io.BytesIO(data)).convert("RGB")
    np.testing.assert_array_equal(decode(data), np.array(picture), strict=True)


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [
        *((name, mode) for name in FORMATS for mode in ("RGB", "L")),
        *((name, "RGBA") for name in ("BMP", "JPEG2000", "PNG", "TIFF", "WEBP")),
        *((name, "1") for name in ("BMP", "PNG", "PPM", "TIFF")),
        *((name, "P") for name in ("BMP", "PNG", "TIFF")),
        ("JPEG", "CMYK"),
        ("PNG", "LA"),
    ],
)
def test_formats_and_modes(file_format, mode):
    assert_like_pillow(encode(file_format, mode))


@pytest.mark.parametrize(
    ("file_format", "options"),
    [
        ("JPEG", {"progressive": True, "subsampling": 1}),
        ("JPEG2000", {"no_jp2": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_variants(file_format, options):
    assert_like_pillow(encode(file_format, **options))


def test_gamma_is_ignored():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100000).to_bytes(4, "big"))
    assert_like_pillow(encode("PNG", pnginfo=chunks))


@pytest.mark.parametrize(
    "data",
    [b"P1 3 2 #x\n010 1 1 0", b"P2\n# a note\n2 1 15 3 15", b"P3 1 1 255 1 2 3", b"P5 2 1 3 \1\2"],
)
def test_portable_formats(data):
    assert_like_pillow(data)


def test_samples_of_16_bits():
    stream = io.BytesIO()
    Image.fromarray(np.uint16([[0, 257 * 100, 65535]])).save(stream, "PNG")
    for data in [stream.getvalue(), b"P5 3 1 65535 \0\0dd\xff\xff"]:
        np.testing.assert_array_equal(decode(data, "Grayscale").ravel(), [0, 100, 255])


def test_pixel_formats():
    data = encode("PNG")
    picture = Image.open(io.BytesIO(data))
    np.testing.assert_array_equal(decode(data, "BGR"), np.array(picture)[..., ::-1])
    grey = np.array(picture.convert("L"))[..., None]
    np.testing.assert_array_equal(decode(data, "Grayscale"), grey)


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_file_cut_short_is_an_error(file_format, capfd):
    data = encode(file_format)
    for length in [0, 1, 2, 4, 9, 20, 60, len(data) // 2, len(data) * 9 // 10]:
        with pytest.raises(tenon.errors.InvalidArgument, match=r"cannot decode|is no BMP"):
            decode(data[:length])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_damaged_file_gives_an_image_or_an_error(file_format, capfd):
    data = np.frombuffer(encode(file_format), np.uint8)
    session = load(make_model("y = ImageDecoder(x)", {"x": data}))
    errors = 0
    for place in range(150):
        damaged = data.copy()
        damaged[place] ^= 0x11
        try:
            assert session.run(None, {"x": damaged})[0].shape[2] == 3
        except tenon.errors.InvalidArgument:
            errors += 1
    assert errors > 0
    assert capfd.readouterr() == ("", "")


def test_a_missing_library_is_named(tmp_path):
    """The loader stops at the first file of the right name, so an empty one hides the real one."""
    (tmp_path / "libwebp.so.7").touch()
    model = make_model("y = ImageDecoder(x)", {}, {"x": np.frombuffer(encode("WEBP"), np.uint8)})
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    result = subprocess.run(
        [sys.executable, "-c", "import tenon; tenon.InferenceSession('model.onnx').run(None, {})"],
        cwd=tmp_path,
        env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "decoding WebP needs libwebp.so.7" in result.stderr
    assert "install the package libwebp7" in result.stderr
