"""A user's own folders, tables and arrays."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from test_data import palette_mask, save
from torch.utils.data import DataLoader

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


two_valued_masks = pytest.mark.parametrize(
    ("train", "val", "expected"),
    [
        ([0, 1, 2], [0, 255, 255], [0, 1, 2, 0, 255, 255]),
        ([0, 1, 1], [0, 255, 255], [0, 1, 1, 0, 255, 255]),
        ([0, 0, 255], [0, 1, 255], [0, 0, 255, 0, 1, 255]),
        ([0, 0, 255], [0, 255, 255], [0, 0, 1, 0, 1, 1]),
        ([0, 0, 255], [255, 255, 255], [0, 0, 1, 1, 1, 1]),
    ],
)


@pytest.mark.parametrize("layout", ["{part}/{kind}", "{kind}/{part}", "{part}-apart/{kind}"])
@two_valued_masks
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


class Numbered(torch.utils.data.Dataset):
    """Each image's pixels are its number."""

    classes = ("even", "odd")

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return np.full((3, 4, 4), index, np.uint8), index % 2


def numbers_in(part):
    return [int(x.max()) for x, _ in part]


def test_pytorchs_subsets_stay_apart_and_keep_their_class_names():
    train, test = torch.utils.data.random_split(Numbered(), [7, 3])
    for source in (train, test), (DataLoader(train, 4, shuffle=True, drop_last=True), DataLoader(test, 2)):
        parts = hb.data.open_data(source)
        assert (numbers_in(parts.train), numbers_in(parts.test)) == (train.indices, test.indices)
        assert parts.train.classes == parts.test.classes == ["even", "odd"]


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": torch.utils.data.SubsetRandomSampler([7, 2, 5]), "batch_size": 2, "drop_last": True},
        {"sampler": [7, 2, 5], "batch_size": None},
        {"sampler": torch.utils.data.WeightedRandomSampler([0, 0, 1, 0, 0, 9, 0, 1, 0, 0], 2)},
        {"batch_sampler": [[7, 2], [5]]},
    ],
    ids=["random", "unbatched", "weighted", "batches"],
)
@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_loader_gives_what_its_sampler_takes(options, as_arrays):
    data = hb.data.Indexed(Numbered()).load() if as_arrays else Numbered()
    test = hb.data.open_data((data, DataLoader(data, **options))).test
    assert (numbers_in(test), test.labels.tolist()) == ([2, 5, 7], [0, 1, 1])


def test_a_sampler_that_takes_other_samples_each_time_is_refused():
    class Moving:
        starts = iter(range(9))

        def __iter__(self):
            return iter(range(next(self.starts), 10))

    with pytest.raises(ValueError, match="Moving takes other samples in each pass"):
        hb.data.open_data(DataLoader(Numbered(), sampler=Moving()))


def mask_arrays(labels):
    return np.zeros((1, 1, 1, len(labels)), np.uint8), np.uint8([[labels]])


MASK_SOURCES = {
    "arrays": mask_arrays,
    "dataset": lambda labels: hb.data.Dataset(*mask_arrays(labels)),
    "samples": lambda labels: list(zip(*mask_arrays(labels), strict=True)),
    "batches": lambda labels: iter([mask_arrays(labels)]),
}


@pytest.mark.parametrize("kinds", [*zip(MASK_SOURCES, MASK_SOURCES, strict=True), ("samples", "arrays")], ids=str)
@two_valued_masks
def test_255_is_void_or_a_class_in_all_python_objects_alike(kinds, train, val, expected):
    parts = hb.data.open_data((MASK_SOURCES[kinds[0]](train), MASK_SOURCES[kinds[1]](val)))
    assert [label for part in (parts.train, parts.test) for label in part[0][1][0]] == expected
    assert parts.train.classes == parts.test.classes == [str(label) for label in sorted({*expected} - {255})]
    assert parts.train.void == parts.test.void == 255


@pytest.mark.parametrize("classes", [(), ("a", "b")])
def test_a_stated_void_label_stays_void(classes):
    for void, train, test in (255, [0, 255], [0, 1]), (-1, [0, -1], [1, -1]):
        given = (hb.data.Dataset(mask_arrays([0, 0])[0], np.array([[y]]), classes, void=void) for y in (train, test))
        parts = hb.data.open_data(tuple(given))
        assert (parts.train[0][1].tolist(), parts.train.void, len(parts.train.classes)) == ([train], void, 2)


def flat_images(value, dtype):
    return np.full((2, 4, 4), value, dtype), np.arange(2)


@pytest.mark.parametrize(
    ("train", "test", "dtype", "expected"),
    [(51400, 200, "<u2", (200, 1)), (51400, 200, ">u2", (200, 1)), (200, 1, "f4", (200, 1)), (0.5, 2, "f4", (0.5, 2))],
)
def test_tuples_of_arrays_share_their_pixel_depth(train, test, dtype, expected):
    parts = hb.data.open_data((flat_images(train, dtype), flat_images(test, dtype)))
    assert (parts.train[0][0].max(), parts.test[0][0].max()) == expected
    assert parts.train[0][0].dtype == parts.test[0][0].dtype


def test_pixels_of_doubtful_depth_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", **dict(zip("xy", flat_images(200, np.uint16), strict=True)))
    with pytest.raises(ValueError, match="16-bit pixels are all below 256"):
        hb.data.open_data(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="train part has 8-bit images, but the test part has float32"):
        hb.data.open_data((flat_images(200, np.uint8), flat_images(0.5, np.float32)))


@pytest.mark.parametrize("shape", [(3, 4, 4), (4, 4, 3), (3, 5, 3), (5, 6)], ids=str)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_samples_are_read_as_whole_arrays_are(shape, dtype, rng):
    x, y = rng.integers(0, np.iinfo(dtype).max, (4, *shape), dtype), np.arange(4) % 2
    parts = hb.data.open_data(((x, y), list(zip(x, y, strict=True))))
    assert_same_data(parts.test, parts.train)


@pytest.mark.parametrize("classes", [(), ("a", "b")])
def test_groups_stay_whole_in_every_split(classes):
    numbers = np.arange(40, dtype=np.uint8)
    data = hb.data.Dataset(numbers.reshape(-1, 1, 1, 1), numbers % 2, classes, groups=numbers // 8)
    parts = hb.data.open_data(data)
    rest, held_out = parts.train.resized((2, 2), 3).split(0.25)
    assert [len({number // 8 for number in numbers_in(part)}) for part in (rest, held_out, parts.test)] == [3, 1, 1]
    assert rest.load().groups.tolist() == [number // 8 for number in numbers_in(rest)]


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        *(
            (f"{heading}\nfloor\nbox", ["floor", "box"])
            for heading in ("name", "class_name", "Label", "Class Name", "classes", "category", "names")
        ),
        ("floor\nlabel", ["floor", "label"]),
        ("label,red,green,blue\nfloor,0,0,0\nbox,1,1,1", ["floor", "box"]),
        ("surface,R,G,B\nfloor,0,0,0\nbox,1,1,1", ["floor", "box"]),
        ("name,0,0,0\nbox,1,1,1", ["name", "box"]),
    ],
)
def test_a_heading_is_no_class(text, classes, tmp_path):
    data = write_masks(tmp_path, [0, 1], text)
    assert (data.classes, data[0][1].tolist()) == (classes, [[0, 1]])


def write_masks(folder, labels, table):
    """One image, whose pixels are red, green and blue in turn."""
    save(255 * np.eye(3, dtype=np.uint8)[None, np.arange(len(labels)) % 3], folder / "images/a.png")
    save(np.uint8([labels]), folder / "masks/a.png")
    if table:
        (folder / "classes.csv").write_text(table)
    return hb.data.ImageFolder(folder)


def test_mask_classes_are_matched_by_name(tmp_path):
    train = write_masks(tmp_path / "train", [0, 1, 2, 255], "red\ngreen\nblue")
    val = write_masks(tmp_path / "val", [2, 0, 1, 255], "green\nblue\nred")
    for source in tmp_path, (train, val):
        assert_same_data(hb.data.open_data(source).test, train)
    model = hb.compile(hb.nn.Identity(), np.zeros((1, 3, 2, 2)), classes=train.classes)
    for data in val, val.load(), write_masks(tmp_path / "unnamed", [0, 1, 2, 255], ""):
        assert hb.report.write(tmp_path / "report.html", model, data).mean_iou == 1
        assert "predicted: 100.0% right" in (tmp_path / "report.html").read_text()
    assert [assess(model.with_settings(classes=names), train).accuracy for names in ([], "012")] == [1, 1]
    with pytest.raises(ValueError, match="the class 'green', which is none of the model's 3"):
        assess(model.with_settings(classes=["red", "lime", "blue"]), val)


def test_black_and_white_masks_are_matched_by_name(tmp_path):
    model = hb.compile(hb.nn.Identity(), np.zeros((1, 3, 2, 2)), classes=["red", "green", "blue"])
    found = assess(model, write_masks(tmp_path, [255, 0], "green\nred"))
    assert [result.correct for result in found.classes] == [1, 1, 0]


def colour_classifier(names):
    return hb.compile(hb.nn.Flatten(), np.zeros((1, 3, 1, 1)), classes=names)


@pytest.mark.parametrize("void", [-1, 255])
def test_void_labels_are_not_renamed(void):
    pixels = 255 * np.eye(3, dtype=np.uint8).reshape(3, 3, 1, 1)
    data = hb.data.Dataset(pixels, np.array([1, 0, void]), ["green", "red"], void=void)
    model = colour_classifier(["red", "green", "blue"])
    assert assess(model, data).confusion.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match=f"'sample 2' has the label {void}"):
        assess(model, replace(data, void=None))
    with pytest.raises(ValueError, match="the label 2, but names 2 classes"):
        assess(model, replace(data, targets=np.array([1, 0, 2])))
    with pytest.raises(ValueError, match="'red' would get the label 0, which the data has for void"):
        assess(model, hb.data.Dataset(pixels, np.array([2, 1, 0]), ["none", "green", "red"], void=0))


def test_floats_are_measured_as_images_are():
    pixels = 255 * np.eye(3, dtype=np.uint8).reshape(3, 3, 1, 1).repeat(4, 2).repeat(4, 3)
    masks = np.arange(3).repeat(16).reshape(3, 4, 4)
    for window, targets in (4, np.arange(3)), (2, masks):
        model = hb.compile(hb.nn.AvgPool2d(window), np.zeros((1, 3, 4, 4)))
        assert [assess(model, hb.data.Dataset(x, targets)).accuracy for x in (pixels, pixels / 255)] == [1, 1]
