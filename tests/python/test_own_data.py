"""A user's own folders, tables and arrays."""

import numpy as np
import pytest
from PIL import Image
from test_data import palette_mask, save

import hubel as hb
from hubel.assessment import assess


def write_classes(folder, count=10, names=("dark", "light"), sides=lambda index: (8, 8), suffix="png"):
    """Noise whose brightness gives its class."""
    rng = np.random.default_rng(0)
    for label, name in enumerate(names):
        for index in range(count):
            pixels = rng.integers(0, 80, (*sides(index), 3), np.uint8) + 170 * label // (len(names) - 1)
            save(pixels, folder / name / f"{index}.{suffix}")


def assert_same_data(found, expected):
    assert list(found.classes) == list(expected.classes)
    for a, b in zip(found.batch(np.arange(len(found))), expected.batch(np.arange(len(expected))), strict=True):
        np.testing.assert_array_equal(a, b)


def test_class_folders_as_users_have_them(tmp_path):
    files = {
        "train/ant/a.JPG": 0,
        "train/cafe\u0301/b c.png": 1,
        "train/dog/deep/d.bmp": 2,
        "Val/dog/e.jpeg": 2,
        "Val/caf\xe9/f.png": 1,
    }
    for name, label in files.items():
        save(np.full((4 + label, 6, 3)[: 2 + label % 2], 100 * label, np.uint8), tmp_path / name)
    for clutter in ("train/.DS_Store", "train/ant/Thumbs.db", "train/ant/._a.JPG", "train/.ipynb_checkpoints/x.png"):
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_text("no image")
    train, held_out = hb.data.load_folder(tmp_path, (3, 3))
    assert (train.classes, train.inputs.shape, held_out.targets.tolist()) == (
        ["ant", "café", "dog"],
        (3, 3, 3, 3),
        [1, 2],
    )
    assert held_out.inputs.mean((1, 2, 3)).tolist() == [100, 200]
    assert [part.inputs.shape for part in hb.data.load_folder(tmp_path)] == [(3, 3, 5, 6), (2, 3, 5, 6)]
    alone = hb.data.ImageFolder(tmp_path / "Val")
    assert (len(hb.data.ImageFolder(tmp_path)), alone.classes, alone.labels.tolist()) == (3, train.classes, [1, 2])
    (tmp_path / "train/dog/broken.png").write_text("no image")
    with pytest.raises(ValueError, match=r"broken\.png"):
        hb.data.load_folder(tmp_path, (3, 3))


@pytest.mark.parametrize(
    ("name", "mask", "words"),
    [
        ("other.png", palette_mask(), r"9\.jpg' has no mask"),
        ("9.png", palette_mask().convert("RGB"), "colour mask needs a table"),
        ("9.jpg", palette_mask().convert("L"), "JPEG changes a mask's labels"),
        ("9.png", palette_mask(30), "but its image is"),
    ],
)
def test_images_with_masks(name, mask, words, tmp_path):
    for index in range(5):
        save(np.zeros((40, 50), np.uint8), tmp_path / f"images/{index}.jpg")
        save(palette_mask() if index else np.asarray(palette_mask()).astype(np.uint16), tmp_path / f"masks/{index}.png")
    train, held_out = hb.data.load_folder(tmp_path)
    assert (len(train), len(held_out), len(train.classes), np.unique(train.targets).tolist()) == (
        4,
        1,
        21,
        [0, 3, 20, 255],
    )
    save(np.zeros((40, 50), np.uint8), tmp_path / "images/9.jpg")
    save(mask, tmp_path / "masks" / name)
    with pytest.raises(ValueError, match=words):
        hb.data.load_folder(tmp_path)


def test_a_folder_without_parts_is_split_by_class(tmp_path):
    write_classes(tmp_path, 10)
    write_classes(tmp_path, 30, ("dark", "other"))
    parts = hb.data.open_data(tmp_path)
    assert (np.bincount(parts.test.labels).tolist(), parts.validation) == ([6, 2, 6], None)
    names = [{part.name_of(i) for i in range(len(part))} for part in (parts.train, parts.test)]
    assert len(names[0] | names[1]) == len(parts.train) + len(parts.test) == 70
    assert_same_data(hb.data.open_data(tmp_path).test, parts.test)


def test_a_test_folder_counts_only_if_it_has_labels(tmp_path):
    write_classes(tmp_path / "train")
    write_classes(tmp_path / "valid", 2)
    save(np.zeros((8, 8), np.uint8), tmp_path / "test/1.png")
    assert (len((parts := hb.data.open_data(tmp_path)).test), parts.validation) == (4, None)
    write_classes(tmp_path / "test", 3)
    assert (len((parts := hb.data.open_data(tmp_path)).test), len(parts.validation)) == (6, 4)


def test_exif_rotation_counts_in_the_usual_size(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("CMYK", (30, 20)).save(tmp_path / name / "1.jpg", exif=exif)
    assert hb.data.ImageFolder(tmp_path)[0][0].shape == (3, 30, 20)


def test_colour_masks_are_read_by_their_table(tmp_path):
    labels = np.array([[0, 1, 255], [1, 1, 0]])
    colours = np.array([(0, 0, 128), (200, 10, 0), *[(0, 0, 0)] * 254], np.uint8)
    for part in ("train", "val"):
        save(np.zeros((2, 3), np.uint8), tmp_path / f"images/{part}/a.png")
        save(colours[labels], tmp_path / f"masks/{part}/a.png")
    (tmp_path / "classes.csv").write_text("name;r;g;b\nsky;0;0;128\nVoid;0;0;0\ncar;200;10;0\n")
    train, test = hb.data.load_folder(tmp_path, (4, 6))
    assert (train.classes, len(test)) == (["sky", "car"], 1)
    np.testing.assert_array_equal(train.targets[0], labels.repeat(2, 0).repeat(2, 1))
    save(colours[labels] + 1, tmp_path / "masks/val/a.png")
    with pytest.raises(ValueError, match=r"a\.png.*the colour \(1, 1, 129\) is not in classes\.csv"):
        hb.data.load_folder(tmp_path)


def test_black_and_white_masks_are_two_classes(tmp_path):
    save(np.zeros((2, 2), np.uint8), tmp_path / "images/a.png")
    save(np.array([[0, 255], [255, 255]], np.uint8), tmp_path / "masks/a.png")
    data = hb.data.ImageFolder(tmp_path)
    assert (data.classes, data[0][1].tolist()) == (["0", "1"], [[0, 1], [1, 1]])


@pytest.fixture
def listed(tmp_path):
    write_classes(tmp_path / "photos", 5, ("café, noir", "tea"))
    files = sorted((tmp_path / "photos").glob("*/*"))
    return [(str(path.relative_to(tmp_path)), path.parent.name) for path in files]


@pytest.mark.parametrize(
    "text",
    [
        lambda rows: "path,label\n" + "".join(f'"{path}","{label}"\n' for path, label in rows),
        lambda rows: "\ufeffFile;Label\r\n\r\n" + "".join(f"{path};{label}\r\n;\r\n" for path, label in rows),
        lambda rows: "".join(f"{label}\t{path}\n" for path, label in rows[::-1] + rows[:2]),
        lambda rows: (
            "sep=;\n;file;Class;\n"
            + "".join(f"{n}; {p.replace('/', chr(92))} ;{c};\n" for n, (p, c) in enumerate(rows))
        ),
    ],
    ids=["clean", "excel", "no headings, reordered and repeated", "windows with an index"],
)
def test_a_table_gives_what_the_folder_gives(text, listed, tmp_path):
    (tmp_path / "labels.csv").write_bytes(text(listed).encode())
    table, folder = hb.data.open_data(tmp_path / "labels.csv"), hb.data.open_data(tmp_path / "photos")
    assert_same_data(table.train, folder.train)
    assert_same_data(table.test, folder.test)


def test_a_table_may_number_its_classes_and_name_its_parts(listed, tmp_path):
    cells = zip(listed, ["10", "2.0", "2", "10", "9"], ["train", "Train", "val", "train", "train"], strict=False)
    (tmp_path / "t.csv").write_text("image;target;split\n" + "".join(f"{p};{c};{s}\n" for (p, _), c, s in cells))
    parts = hb.data.open_data(tmp_path / "t.csv")
    assert (parts.train.classes, parts.train.labels.tolist(), len(parts.test)) == (["2", "9", "10"], [2, 0, 2, 1], 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.png,cat\nmissing.png,dog", r"line 2: there is no file 'missing\.png'"),
        ("a.png,cat\nb.png,", "line 2: the label is empty"),
        ("a.png,cat\na.png,dog", "line 2: 'a.png' is listed before"),
        ("a.png,cat\nb.png,Cat", "'Cat' and 'cat'"),
        ("a.png;1\nb.png;0,5", "line 2: the label 0,5 is fractional"),
        ("path,kind,size\na.png,cat,1", "2 columns that could hold the labels"),
        ("a.png,cat\nb.png,big,dog", "line 2: more cells"),
        ("id,label\n17,cat", "needs a column of image paths"),
        ("\n\n", "is empty"),
        ("a.png,cat".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_doubtful_table_is_refused_by_its_line(text, words, tmp_path):
    for name in ("a.png", "b.png"):
        save(np.zeros((2, 2), np.uint8), tmp_path / name)
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(ValueError, match=words):
        hb.data.open_data(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "names", [("x_train", "y_train", "x_test", "y_test"), ("train_images", "train_labels", "val_images", "val_labels")]
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_numpy_files_in_any_usual_layout(names, as_folder, rng, tmp_path):
    images, labels = rng.integers(0, 256, (9, 3, 6, 5), np.uint8), np.arange(9) % 3
    values = images.transpose(0, 2, 3, 1), labels[:, None], images[:4].astype(">f8"), labels[:4].astype(np.float32)
    for name, value in zip(names, values, strict=True):
        np.save(tmp_path / f"{name}.npy", value)
    np.savez(tmp_path / "data.npz", **dict(zip(names, values, strict=True)))
    parts = hb.data.open_data(tmp_path if as_folder else tmp_path / "data.npz")
    expected = hb.data.Dataset(images, labels, ["0", "1", "2"])
    assert_same_data(parts.train, expected)
    assert_same_data(parts.test, expected.subset(slice(4)))


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.zeros((4, 2, 2)), "y": [0, 1, -1, 0]}, "got -1"),
        ({"x": np.zeros((4, 2, 2)), "y": [0, 1, 10**9, 0]}, "got 1000000000"),
        ({"x": np.zeros((4, 2, 2)), "y": [0, 1, 0]}, "4 inputs but 3 targets"),
        ({"arr_0": np.zeros((4, 2, 2))}, "but has arr_0"),
        ({"x": np.array([{}, 1], object), "y": [0, 1]}, "cannot read the arrays"),
    ],
)
def test_unusable_arrays_are_refused(arrays, words, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(ValueError, match=words):
        hb.data.open_data(tmp_path / "data.npz")


def test_train_is_a_part_unless_it_stands_among_classes(tmp_path):
    write_classes(tmp_path / "train")
    (tmp_path / "net-run").mkdir()
    assert hb.data.open_data(tmp_path).train.classes == ["dark", "light"]
    save(np.zeros((8, 8), np.uint8), tmp_path / "truck/1.png")
    assert hb.data.open_data(tmp_path).train.classes == ["train", "truck"]


def test_a_models_classes_are_matched_by_name(tmp_path):
    write_classes(tmp_path, 2, ("0", "1"))
    net = hb.nn.Sequential(hb.nn.Flatten(), hb.nn.Linear(192, 2))
    net.load_state_dict({"1.weight": np.stack([np.zeros(192), np.ones(192)]), "1.bias": [96, 0]})
    data, model = hb.data.ImageFolder(tmp_path), hb.compile(net, np.zeros((1, 3, 8, 8)))
    for names, accuracy in ([], 1), (["dark", "light"], 1), (["1", "0"], 0):
        assert assess(model.with_settings(classes=names), data).accuracy == accuracy
    with pytest.raises(ValueError, match="the class '0', which is none"):
        assess(model.with_settings(classes=["1", "2"]), data)


def test_all_parts_read_their_values_alike(tmp_path):
    bright, dark = np.full((2, 4, 4), 51400, np.uint16), np.full((2, 4, 4), 200, np.uint16)
    np.savez(tmp_path / "a.npz", x_train=bright, y_train=[0, 1], x_test=dark, y_test=[0, 1])
    parts = hb.data.open_data(tmp_path / "a.npz")
    assert (parts.train[0][0].max(), parts.test[0][0].max()) == (200, 1)


@pytest.mark.parametrize("layout", ["{part}/{kind}", "{kind}/{part}", "{part}-apart/{kind}"])
@pytest.mark.parametrize(
    ("train", "val", "expected"),
    [
        ([0, 1, 2], [0, 255, 255], [0, 1, 2, 0, 255, 255]),
        ([0, 1, 1], [0, 255, 255], [0, 1, 1, 0, 255, 255]),
        ([0, 0, 255], [0, 1, 255], [0, 0, 255, 0, 1, 255]),
        ([0, 0, 255], [0, 255, 255], [0, 0, 1, 0, 1, 1]),
        ([0, 0, 255], [255, 255, 255], [0, 0, 1, 1, 1, 1]),
    ],
)
def test_255_is_void_or_a_class_in_all_parts_alike(tmp_path, layout, train, val, expected):
    for part, labels in (("train", train), ("val", val)):
        save(np.zeros((1, 3), np.uint8), tmp_path / layout.format(part=part, kind="images") / "a.png")
        save(np.uint8([labels]), tmp_path / layout.format(part=part, kind="masks") / "a.png")
    folders = (tmp_path / layout.format(part=part, kind="images") for part in ("train", "val"))
    alone = tuple(hb.data.ImageFolder(folder.parent if folder.name == "images" else folder) for folder in folders)
    parts = hb.data.open_data(alone if "apart" in layout else tmp_path)
    for pair in [(parts.train, parts.test), *[alone] * ("apart" not in layout)]:
        assert [label for part in pair for label in part[0][1][0]] == expected


def test_a_wrapped_object_with_class_names_gets_its_labels():
    class Named(list):
        classes = ("a", "b")

    data = hb.data.Indexed(Named((np.zeros((4, 4), np.uint8), index % 2) for index in range(10)))
    assert hb.data.open_data(data).test.labels.tolist() in ([0, 1], [1, 0])
