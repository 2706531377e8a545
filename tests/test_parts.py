"""Parts, and identities and cameras in file names."""

import subprocess
import sys

import pytest

import nearkin
from nearkin import InputError
from nearkin.data.readers import read_evaluation
from nearkin.data.readers.options import DEFAULTS
from nearkin.data.training_sets import read_training_sets
from small_data import column, images, read, said, shades, write


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("train", "valid", "test"),
        ("Training", "Validation", "Testing"),
        ("cars_train", "cars_val", "cars_test"),
        ("set/train2017", "set/val2017", "set/test2017"),
    ],
)
def test_folders_that_are_parts(train, val, test, tmp_path):
    folders = [f"{part}/{label}" for part in (train, val, test) for label in ("bus", "train")]
    images(tmp_path, *(f"{folder}/{n}.png" for folder in folders for n in range(2)))
    sets = read_training_sets([tmp_path], DEFAULTS)
    assert (shades(sets.training), shades(sets.validation)) == ([0, 1, 2, 3], [4, 5, 6, 7])
    assert column(sets.training, "label") == ["bus", "bus", "train", "train"]
    assert sets.validation_origin == "part"
    assert shades(read_evaluation(tmp_path, None)[0]) == [8, 9, 10, 11]
    assert len(read(tmp_path)) == 12
    given = read_training_sets([tmp_path / train], DEFAULTS, tmp_path)
    assert (shades(given.validation), given.validation_origin) == ([4, 5, 6, 7], "flag")
    assert read_training_sets([tmp_path], DEFAULTS, use_validation_part=False).validation is None


def test_a_test_part_never_validates(tmp_path):
    images(tmp_path, "train/a/1.png", "test/a/1.png", "test/a/2.png")
    assert read_training_sets([tmp_path], DEFAULTS).validation is None
    with pytest.raises(InputError, match="no validation part"):
        read_training_sets([tmp_path], DEFAULTS, tmp_path)


def test_classes_that_sound_like_parts(tmp_path):
    labels = ["art_gallery", "bullet_train", "car", "test_tube", "train"]
    images(tmp_path, *(f"{label}/1.png" for label in labels))
    assert column(read(tmp_path, "train"), "label") == labels


def test_parts_inside_classes(tmp_path):
    images(tmp_path, "a/train/1.png", "a/test/2.png", "b/train/3.png", "b/test/4.png")
    training = read(tmp_path, "train")
    assert (shades(training), column(training, "label")) == ([0, 2], ["a", "b"])


def test_folders_beside_the_parts_are_named(tmp_path, messages):
    images(tmp_path, "train/a/1.png", "test/a/2.png", "masks/3.png")
    assert shades(read(tmp_path)) == [0, 1]
    assert said(messages, "1 image outside the parts: masks/") == 1


def test_a_table_of_all_parts(tmp_path, messages):
    rows = ["TRAIN,,", "train,,", *["validation,True,False", "validation,False,True"] * 2]
    lines = [f"{n}.png,{n // 2},{row}" for n, row in enumerate(rows)]
    images(tmp_path, *(f"{n}.png" for n in range(6)))
    write(tmp_path, {"t.csv": "\n".join(["path,label,split,is_query,is_gallery", *lines])})
    sets = read_training_sets([tmp_path / "t.csv"], DEFAULTS)
    assert said(messages, "t.csv: 6 images, 3 labels") == 1
    found = [sets.training, sets.validation, sets.validation_gallery]
    assert list(map(shades, found)) == [[0, 1], [2, 4], [3, 5]]
    assert list(map(shades, read_evaluation(tmp_path / "t.csv", None))) == [[2, 4], [3, 5]]
    assert nearkin.inspect(tmp_path / "t.csv")["parts"] == {"train": 2, "query": 2, "gallery": 2}
    assert len(read(tmp_path / "t.csv", "train", columns="split=none")) == 6


def test_a_query_that_is_in_the_gallery_does_not_find_itself(tmp_path):
    from nearkin.evaluation.scoring import has_matches

    header = "path,label,is_query,is_gallery\n"
    write(tmp_path, {"all.csv": header + "a.png,x,1,1\nb.png,x,1,1"})
    assert read_evaluation(tmp_path / "all.csv", None)[1] is None
    write(tmp_path, {"some.csv": header + "a.png,x,1,1\nb.png,y,0,1"})
    assert not has_matches(*read_evaluation(tmp_path / "some.csv", None))


def test_columns_that_only_sound_like_parts_or_boxes(tmp_path, messages):
    write(tmp_path, {"t.csv": "path,label,set,box\na.png,x,train,B12\nb.png,y,castle,B13"})
    assert len(read(tmp_path / "t.csv", "train")) == 2
    assert said(messages, "the columns set, box")


def test_a_separate_validation_gallery(tmp_path):
    images(tmp_path, "t/a/1.png", "t/b/1.png", "q/c/1.png", "g/c/2.png")
    arguments = [tmp_path / "t"], DEFAULTS, tmp_path / "q"
    sets = read_training_sets(*arguments, validate_gallery=tmp_path / "g")
    assert shades(sets.validation_gallery) == [3]
    write(tmp_path, {"g/c/3.png": 9})
    with pytest.raises(InputError, match=r"added: c/3\.png"):
        read_training_sets(*arguments, sets.snapshot, tmp_path / "g")


def test_names_give_identities_and_cameras_in_any_folders(tmp_path):
    names = ["0001_c001_00016450_0.jpg", "0002_c012_00016455_0.jpg"]
    images(tmp_path, *(f"image_{p}/{n}" for p in ("train", "query", "test") for n in names))
    assert [record[1:3] for record in read(tmp_path, "train")] == [("0001", "1"), ("0002", "12")]
    assert list(map(shades, read_evaluation(tmp_path, None))) == [[2, 3], [4, 5]]
    write(tmp_path, {f"by_class/van/{names[1]}": 0})
    assert read(tmp_path / "by_class")[0][1:3] == ("van", "12")
    assert read(tmp_path / "by_class", columns="camera=none")[0].camera == ""


@pytest.mark.parametrize(("query", "label"), [("0000", "0000"), ("0005", "")])
def test_identity_zero_is_a_distractor_only_in_the_gallery_alone(query, label, tmp_path):
    gallery = "bounding_box_test"
    images(tmp_path, "bounding_box_train/0009_c1_0.jpg", f"query/{query}_c1_0.jpg")
    images(tmp_path, f"{gallery}/0000_c2_0.jpg")
    assert read(tmp_path, "gallery")[0].label == read(tmp_path / gallery)[0].label == label


def test_lists_whose_paths_are_in_two_folders(tmp_path):
    names = [f"000{n}/000{n}_004_0{n + 3}_0303morning_0015_0.jpg" for n in range(2)]
    images(tmp_path, *(f"{folder}/{name}" for folder in ("train", "test") for name in names))
    lines = "".join(f"{name} {n}\n" for n, name in enumerate(names))
    write(tmp_path, {f"list_{part}.txt": lines for part in ("train", "query", "gallery")})
    queries = read(tmp_path / "list_query.txt")
    assert (shades(queries), column(queries, "camera")) == ([2, 3], ["3", "4"])
    assert shades(read(tmp_path, "train")) == [0, 1]
    assert list(map(shades, read_evaluation(tmp_path, None))) == [[2, 3], [2, 3]]
    assert read(tmp_path).num_classes == 4


def test_training_starts_without_importing_scikit_learn():
    program = "import sys; sys.modules['sklearn'] = None; import nearkin.workflows.train"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_inspect_needs_no_pytorch(tmp_path):
    images(tmp_path, "train/a/1.png", "train/unknown/2.png", "val/b/3.png")
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "from nearkin.cli import main; sys.exit(main(['inspect', sys.argv[1], *sys.argv[2:]]))"
    )
    command = [sys.executable, "-c", program, tmp_path]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "3 images, 2 labels (a, b), 1 unlabelled" in ran.stdout
    found = nearkin.inspect([tmp_path, tmp_path / "val"])
    assert (found["images"], found["labels"], found["parts"]) == (4, 3, {"train": 2, "val": 1})
