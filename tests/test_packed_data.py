"""Images in archives, in Parquet files and in data set objects."""

import json
import zipfile

import pytest
from PIL import Image

from nearkin import InputError
from nearkin.data.readers.stored import read_items, root_text
from nearkin.data.readers.tables import write_items
from nearkin.data.storage import spool
from small_data import column, parquet_bytes, png, read, said, shades, tar, write, zipped

CLASSES = {"wren/1.png": 2, "hibou é/2.png": 1, "hibou é/1.png": 0}
LABELS = ["hibou é", "hibou é", "wren"]
NAMES = {"huggingface": json.dumps({"info": {"features": {"label": {"names": LABELS[1:]}}}})}
CELLS = [{"bytes": png(shade), "path": f"{shade}.png"} for shade in range(3)]


@pytest.mark.parametrize(
    ("data", "files"),
    [
        ("a.tar", {"a.tar": tar(CLASSES)}),
        ("a.zip", {"a.zip": zipped(CLASSES, zipfile.ZIP_STORED)}),
        (".", {"a.zip": zipped({f"photos/{name}": shade for name, shade in CLASSES.items()})}),
        (".", {"hibou é.tar": tar({"1.png": 0, "2.png": 1}), "wren.tar": tar({"1.png": 2})}),
        ("a.pq", {"a.pq": parquet_bytes(photo=[png(0), png(1), png(2)], label=LABELS)}),
        (
            ".",
            {
                "data/train-0-of-2.parquet": parquet_bytes(
                    NAMES, {"row_group_size": 1}, image=CELLS[:2], label=[0, 0]
                ),
                "data/train-1-of-2.parquet": parquet_bytes(NAMES, image=CELLS[2:], label=[1]),
            },
        ),
    ],
    ids=range(6),
)
def test_packed_classes_are_read_and_found_again(data, files, tmp_path):
    catalog = read(write(tmp_path / "data", files) / data)
    assert (shades(catalog), column(catalog, "label")) == ([0, 1, 2], LABELS)
    write_items(tmp_path / "items.csv", catalog, [2, 0])
    assert shades(read_items(tmp_path / "items.csv", root_text(catalog))) == [2, 0]


def test_parquet_is_read_when_the_spool_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MOST_BYTES", len(png(0)))
    catalog = read(write(tmp_path, {"a.parquet": parquet_bytes(image=CELLS)}))
    assert shades(catalog.take([2, 1, 0, 2])) == [2, 1, 0, 2]


def test_a_damaged_zip_member_is_unreadable(tmp_path):
    content = zipped({"a/1.png": 1}, zipfile.ZIP_STORED).replace(b"IEND", b"IEXD")
    with pytest.raises(InputError, match="damaged in the archive"):
        shades(read(write(tmp_path, {"a.zip": content})))


def shard(shade):
    described = json.dumps({"sku": f"s{shade}", "date": "2025-04-01", "bbox": [0, 0, 4, 4]})
    return tar({"x.mask.png": 99, "x.png": shade, "x.json": described, "x.txt": "caption"})


def test_webdataset_shards(tmp_path, messages):
    names = ["train-000.tar", "train-001.tar", "validation-000.tar"]
    write(tmp_path, {name: shard(shade) for shade, name in enumerate(names)} | {"preview.png": 9})
    training = read(tmp_path, "train", columns="label=sku")
    assert (shades(training), column(training, "label")) == ([0, 1], ["s0", "s1"])
    assert training[0][4:] == ("2025-04-01", "[0, 0, 4, 4]", "train", "")
    assert said(messages, "x.mask.png") == said(messages, "preview.png") == 1
    assert shades(read(tmp_path / "{train,validation}-000.tar")) == [0, 2]
    other = read(tmp_path / names[0], columns="path=mask.png,label=txt")
    assert (shades(other), other[0].label) == ([99], "caption")
    with pytest.raises(InputError, match="Did you mean sku"):
        read(tmp_path / names[0], columns="label=skus")
    with pytest.raises(InputError, match=r"train-002\.tar, which is not a file"):
        read(tmp_path / "train-{000..002}.tar")


def test_numbered_shards_are_not_classes(tmp_path):
    write(tmp_path, {f"shard{n}.tar": tar({"x.png": n}) for n in range(2)})
    assert read(tmp_path).num_classes == 0


def test_an_archive_beside_its_images_is_named(tmp_path, messages):
    write(tmp_path, {**CLASSES, "copy.tar": tar(CLASSES)})
    assert len(read(tmp_path)) == 3
    assert said(messages, "the archive copy.tar")


def grey(shade):
    return Image.new("L", (8, 8), shade)


class Items:
    classes = ("owl", "wren")

    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


def test_torch_data_sets(messages):
    pairs = read(Items([(grey(3), 1), (grey(4), -1)]), columns="label=sku")
    assert (shades(pairs), column(pairs, "label")) == ([3, 4], ["wren", ""])
    assert said(messages, "--columns label=sku does not apply")
    details = {"label": 0, "session": 7, "bbox": (0, 0, 2, 2)}
    items = [{"x": grey(n), **details, "split": part} for n, part in enumerate(["test", "train"])]
    training = read(Items(items), "train")
    assert shades(training) == [1]
    assert training[0] == ("1", "owl", "", "", "7", "[0, 0, 2, 2]", "train", "")


def test_hugging_face_data_sets():
    datasets = pytest.importorskip("datasets")
    columns = {"photo": CELLS, "label": [0, 1, -1], "day": [1, 1, 2], "box": [[0, 0, 2, 2]] * 3}
    one = datasets.Dataset.from_dict(columns).cast_column("photo", datasets.Image())
    one = one.cast_column("label", datasets.ClassLabel(names=["owl", "wren"]))
    catalog = read(one.select([2, 1]))
    assert (shades(catalog), column(catalog, "label")) == ([2, 1], ["", "wren"])
    assert (column(catalog, "group"), catalog.num_boxes) == (["2", "1"], 2)
    both = datasets.DatasetDict(train=one.select([0]), validation=one.select([1, 2]))
    assert (shades(read(both, "train")), shades(read(both, "query"))) == ([0], [1, 2])
