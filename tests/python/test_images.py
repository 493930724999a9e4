"""Prediction from images: resizing, channels, and files as users save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_close
from PIL import Image

import hubel as hb
from hubel import nn

sides = st.tuples(st.integers(1, 90), st.integers(1, 90))


def seen(image, channels=3, **settings):
    return np.rint(hb.Preprocess(**settings)(image, channels).numpy()[0].transpose(1, 2, 0) * 255).astype(np.uint8)


@pytest.fixture
def photo(rng):
    return Image.fromarray(rng.integers(0, 256, (12, 20, 3), np.uint8))


@given(sides, sides, st.sampled_from(["bilinear", "bicubic"]), st.sampled_from(["RGB", "L"]))
def test_resizing_equals_pillow(before, after, interpolation, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*before, 3), np.uint8))
    expected = np.atleast_3d(image.convert(mode).resize(after[::-1], Image.Resampling[interpolation.upper()]))
    np.testing.assert_array_equal(seen(image, len(mode), size=after, interpolation=interpolation), expected)


def test_the_shorter_side_is_scaled_and_the_centre_cut_out(photo):
    expected = photo.resize((15, 9), Image.Resampling.BILINEAR).crop((4, 0, 12, 8))
    np.testing.assert_array_equal(seen(photo, size=8, shorter_side=9), expected)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("LA", "png"), ("1", "png"), ("P", "png"), ("RGBA", "png"), ("CMYK", "tiff"), ("RGB", "BMP")],
)
def test_every_mode_arrives_in_the_models_channels(mode, suffix, photo, tmp_path):
    photo.convert(mode).save(path := tmp_path / f"bild ü.{suffix}")
    np.testing.assert_array_equal(seen(path), photo.convert(mode).convert("RGB"))
    np.testing.assert_array_equal(seen(str(path), 1)[..., 0], photo.convert(mode).convert("RGB").convert("L"))


def test_exif_rotation_is_undone(photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(seen(tmp_path / "turned.png"), photo)


def test_16_bit_images_are_scaled(photo, tmp_path):
    grey = np.asarray(photo.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(seen(tmp_path / "deep.png", 1)[..., 0], grey)


def test_a_broken_image_is_named(photo, tmp_path):
    photo.save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:200])
    (tmp_path / "notes.jpg").write_text("hello")
    for name in ("cut.png", "notes.jpg"):
        with pytest.raises(ValueError, match=name):
            seen(tmp_path / name)


def test_predict_classifies_every_form_of_an_image_alike(photo):
    net = nn.Sequential(nn.Flatten(), nn.Linear(3 * 6 * 5, 3))
    model = hb.compile(net, np.zeros((1, 3, 6, 5)), hb.Preprocess(0.5, 0.1), ["a", "b", "c"])
    small = np.asarray(photo.resize((5, 6), Image.Resampling.BILINEAR)).transpose(2, 0, 1)
    expected = net((small[None] / 255 - 0.5) / 0.1).softmax(1).numpy()[0]
    pixels = np.asarray(photo)
    predictions = model.predict([photo, pixels, pixels.transpose(2, 0, 1), np.repeat(pixels[None], 300, 0)])
    assert len(predictions) == 303
    for prediction in predictions:
        assert (prediction.label, prediction.name, prediction.mask) == (
            expected.argmax(),
            "abc"[expected.argmax()],
            None,
        )
        assert_close(prediction.probabilities, expected)
    assert model.predict([]) == []
    with pytest.raises(TypeError, match="call the model itself on floats"):
        model.predict(pixels / 255)


@pytest.mark.parametrize("size", [None, (6, 10)])
def test_predict_gives_masks_at_each_images_own_size(size, photo):
    model = hb.compile(nn.Identity(), np.zeros((1, 3, 4, 4)), hb.Preprocess(size=size))
    first, second = model.predict([photo, photo.resize((7, 31))])
    expected = seen(photo, size=size).argmax(2)
    np.testing.assert_array_equal(first.mask, expected if size is None else expected.repeat(2, 0).repeat(2, 1))
    assert second.mask.shape == (31, 7)


def test_a_mean_in_pixel_units_is_refused():
    with pytest.raises(ValueError, match="applies to pixel / 255"):
        hb.Preprocess([122.8, 117, 104.3], 1)


def test_per_image_standardisation(photo):
    pixels = np.asarray(photo).transpose(2, 0, 1)
    assert_close(hb.Preprocess(per_image=True)(photo)[0], (pixels - pixels.mean()) / pixels.std())
    assert not hb.Preprocess(per_image=True)(np.full((4, 4), 7, np.uint8)).numpy().any()
