import io
import json
import os
import tarfile
import zipfile

import numpy as np
import pytest

from regionmill.errors import RegionmillError
from regionmill.storage import files
from regionmill.storage.sources import Classes, open_source, parquet, tars
from tests.datasets import put, tar_bytes
from tests.servers import WebServer

IMAGES = {f"n{n % 2}/{n}.jpg": np.random.default_rng(n).bytes(700 * n + 1) for n in range(7)}


def contents(source):
    """Read one at a time, backwards, and all at once."""
    backwards = [source.read(index) for index in reversed(range(len(source)))]
    assert list(source.read_many()) == backwards[::-1]
    assert list(source.read_many(reversed(range(len(source))))) == backwards
    return dict(zip(source.keys, backwards[::-1], strict=True))


def write_shards(folder):
    for shard in range(3):
        names = (f"{shard}{i}.{kind}" for i in (1, 0) for kind in ("jpg", "json", "txt"))
        put(folder / f"{shard:03}.tar", tar_bytes({name: name.encode() for name in names}))
        put(folder / f"{shard:03}_stats.json", "{}")
    return {f"{s:03}.tar/{s}{i}.jpg": f"{s}{i}.jpg".encode() for s in range(3) for i in (1, 0)}


@pytest.mark.parametrize("pattern", ["", "/*.tar", "/{000..002}.tar", "/00{0,[12]}.tar", "/*"])
def test_webdataset_shards(tmp_path, pattern):
    expected = write_shards(tmp_path)
    assert list(contents(open_source(f"{tmp_path}{pattern}")).items()) == list(expected.items())


def test_a_missing_shard_is_named(tmp_path):
    write_shards(tmp_path)
    with pytest.raises(RegionmillError, match=r"003\.tar: no such file"):
        open_source(f"{tmp_path}/{{000..003}}.tar")


def test_a_tar_of_tars_is_read_in_place(tmp_path):
    inner = {
        f"n{c}.tar": tar_bytes({f"./n{c}_{i}.JPEG": bytes([c, i]) for i in (0, 1)}) for c in (2, 1)
    }
    source = open_source(put(tmp_path / "train.tar", tar_bytes(inner)))
    expected = {f"train.tar/n{c}.tar/n{c}_{i}.JPEG": bytes([c, i]) for c in (2, 1) for i in (0, 1)}
    assert list(contents(source).items()) == list(expected.items())
    (tmp_path / "staged").mkdir()
    staged = (tmp_path / "train.tar").rename(tmp_path / "staged/train.tar")
    assert source.origin.moved(staged).read(source.keys[3], source.spans[3]) == bytes([1, 1])


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("seed", range(5))
def test_any_tar_reads_as_written_and_any_cut_is_refused(tmp_path, form, seed):
    rng = np.random.default_rng(seed)

    def word():
        return "".join(rng.choice(list("ab =é猫"), rng.integers(1, 20))) + "x"

    names = ("/".join(word() for _ in range(rng.integers(1, 4))) + ".jpg" for _ in range(12))
    members = {name: rng.bytes(rng.choice([0, 1, 511, 512, 513, 3000])) for name in names}
    data = tar_bytes(members, format=form)
    source = open_source(put(tmp_path / "a.tar", data))
    assert contents(source) == {f"a.tar/{name}": value for name, value in members.items()}
    end = int(source.spans[-1].sum())
    for length in (rng.integers(1, end), rng.integers(1, end // 512) * 512):
        with pytest.raises(RegionmillError, match=r"a\.tar: truncated"):
            open_source(put(tmp_path / "a.tar", data[:length]))


def test_only_tars_that_changed_are_read_again(tmp_path, monkeypatch):
    for shard in range(3):
        put(tmp_path / f"{shard}.tar", tar_bytes({"a.jpg": b"old", "a.cls": b"%d" % shard}))
    first, scanned, members = open_source(tmp_path), [], tars.members
    put(tmp_path / "1.tar", tar_bytes({"new.jpg": b"new", "new.cls": b"7"}))
    os.utime(tmp_path / "1.tar", (1, 1))
    monkeypatch.setattr(tars, "members", lambda *args: scanned.append(1) or members(*args))
    second = open_source(tmp_path, known=lambda origin: first)
    assert len(scanned) == 1
    assert contents(second) == {
        "0.tar/a.jpg": b"old",
        "1.tar/new.jpg": b"new",
        "2.tar/a.jpg": b"old",
    }
    assert second.classes.indices.tolist() == [0, 7, 2]
    assert (second.stat().versions == first.stat().versions).tolist() == [True, False, True]
    assert np.array_equal(second.origin.stat(second.keys).versions, second.stat().versions)


def test_links_in_a_tar_are_images(tmp_path):
    put(tmp_path / "in/blobs/0", "image")
    os.link(tmp_path / "in/blobs/0", tmp_path / "in/hard.jpg")
    for name, target in {"a.jpg": "soft.jpg", "soft.jpg": "blobs/0", "x.jpg": "x.jpg"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "in", ".")
    source = open_source(tmp_path / "a.tar")
    assert contents(source) == {f"a.tar/{name}.jpg": b"image" for name in ("a", "hard", "soft")}
    assert "'a.tar/x.jpg': a link to no file" in source.passed_over[0]


def test_a_tar_appended_to_another_is_read(tmp_path):
    joined = tar_bytes({"a.jpg": b"a"}) + tar_bytes({}) + tar_bytes({"b.jpg": b"b"})
    source = open_source(put(tmp_path / "x.tar", joined))
    assert contents(source) == {"x.tar/a.jpg": b"a", "x.tar/b.jpg": b"b"}


def test_a_samples_mask_is_no_photo_and_its_cls_is_its_class(tmp_path):
    photos = ["s0.jpg", "s1.left.jpg", "s1.right.jpg", "s2.jpg", "face.mask.jpg", "v.1.jpg"]
    others = {"s0.seg.png": b"", "s1.depth.png": b"", "s0.cls": b"10\n", "s1.cls": b"2"}
    members = dict.fromkeys(photos, b"") | others | {"v.1.cls": b"0"}
    source = open_source(put(tmp_path / "a.tar", tar_bytes(members)))
    assert source.keys == [f"a.tar/{name}" for name in photos]
    assert source.classes.indices.tolist() == [10, 2, 2, -1, -1, 0]
    assert "'a.tar/s0.seg.png' and 1 more" in source.passed_over[0]


@pytest.mark.parametrize("field", ["png", "extra.png"])
def test_a_png_beside_every_jpeg_is_its_annotation(tmp_path, field):
    members = dict.fromkeys(["a.jpg", f"a.{field}", "b.jpg", f"b.{field}"], b"")
    assert len(open_source(put(tmp_path / "a.tar", tar_bytes(members)))) == 2
    assert len(open_source(put(tmp_path / "a.tar", tar_bytes(members | {"c.jpg": b""})))) == 5


def test_classes_of_several_sets_are_joined_by_name():
    joined = Classes.joined([Classes.of(["dog", None]), Classes.of(["cat", "dog"])])
    assert (joined.names, joined.indices.tolist()) == (["cat", "dog"], [1, -1, 0, 1])


def test_a_folder_is_what_it_holds_more_of(tmp_path):
    put(tmp_path / "a.tar", tar_bytes(IMAGES))
    for number in range(3):
        put(tmp_path / f"preview{number}.jpg", "x")
    source = open_source(tmp_path)
    assert len(source) == len(IMAGES) and "'preview0.jpg' and 2 more" in source.passed_over[0]
    for name, data in IMAGES.items():
        put(tmp_path / name, data)
    source = open_source(tmp_path)
    assert len(source) == len(IMAGES) + 3 and "'a.tar'" in source.passed_over[0]
    assert source.ids.tolist() == list(range(len(source)))
    advised = source.passed_over[0].split("'")[-2]
    assert len(open_source(advised)) == len(IMAGES)


def test_a_folder_named_like_a_tar(tmp_path):
    put(tmp_path / "x.tar/0.tar", tar_bytes({"a.jpg": b"a"}))
    assert contents(open_source(tmp_path / "x.tar")) == {"0.tar/a.jpg": b"a"}
    with pytest.raises(RegionmillError, match="named like an archive"):
        open_source(tmp_path)


def test_a_list_of_archives_is_those_archives(tmp_path):
    paths = [put(tmp_path / name, tar_bytes({"a.jpg": b"a"})) for name in ("s/10.tar", "s/11.tar")]
    for listed in (paths, put(tmp_path / "s/shards.txt", "10.tar\n./11.tar")):
        assert contents(open_source(listed)) == {"10.tar/a.jpg": b"a", "11.tar/a.jpg": b"a"}
    above = open_source(put(tmp_path / "lists/shards.txt", "../s/10.tar"))
    assert contents(above) == {"../s/10.tar/a.jpg": b"a"}


class Unseekable(io.BytesIO):
    """Makes `zipfile` write each member's sizes after its data, as streaming archivers do."""

    def seek(self, *_):
        raise OSError


def zip_bytes(members, method=zipfile.ZIP_DEFLATED, file=None, extra=b""):
    file = file or io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.extra = method, extra
            with archive.open(entry, "w", force_zip64=len(data) % 3 == 0) as member:
                member.write(data)
    return file.getvalue()


def parquet_bytes(columns, metadata=None):
    arrow = pytest.importorskip("pyarrow")
    from pyarrow import parquet

    file = io.BytesIO()
    parquet.write_table(arrow.table(columns, metadata=metadata), file, row_group_size=3)
    return file.getvalue()


def hugging_face_bytes(members):
    label = {"_type": "ClassLabel", "names": ["tench", "goldfish", "shark"]}
    columns = {
        "annotation": [{"bytes": b"mask", "path": None}] * len(members),
        "image": [{"bytes": data, "path": name} for name, data in members.items()],
        "label": [index % 3 - 1 for index in range(len(members))],
    }
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label}}})}
    return parquet_bytes(columns, metadata)


WRITERS = {"tar": tar_bytes, "zip": zip_bytes, "parquet": hugging_face_bytes}


@pytest.mark.parametrize("kind", ["tar", "zip", "folder"])
def test_the_masks_of_a_voc_root_further_in_are_no_photos(tmp_path, kind):
    masks = ["kit/VOC/SegmentationClass/a.png", "kit/VOC/SegmentationObject/a.png"]
    photos = ["kit/VOC/JPEGImages/a.jpg", "kit/VOC/extra/b.png", "other/Segmentation/c.png"]
    members = {name: name.encode() for name in masks + photos}
    if kind == "folder":
        for name, data in members.items():
            put(tmp_path / name, data)
    else:
        put(tmp_path / f"a.{kind}", WRITERS[kind](members))
    source = open_source(tmp_path)
    assert [data.decode() for data in contents(source).values()] == photos
    assert source.ids.tolist() == [0, 1, 2]
    assert "a.png' and 1 more: a mask" in source.passed_over[0]


@pytest.mark.parametrize("method", [0, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("file", [io.BytesIO, Unseekable])
@pytest.mark.parametrize("extra", [b"", b"XY\x00\x08" + bytes(2048)], ids=["short", "long"])
def test_any_zip_reads_as_written(tmp_path, method, file, extra):
    members = IMAGES | {"n0/": b"", "__MACOSX/._0.jpg": b"x", "more.zip": b"x", "a.txt": b"x"}
    source = open_source(put(tmp_path / "a.zip", zip_bytes(members, method, file(), extra)))
    assert contents(source) == {f"a.zip/{name}": data for name, data in IMAGES.items()}
    assert source.stat().sizes.tolist() == list(map(len, IMAGES.values()))
    assert source.origin.unpacked(source.keys[0]) == "a/n0/0.jpg"
    assert len(source.passed_over) == 1 and "more.zip" in source.passed_over[0]


@pytest.mark.parametrize("method", [0, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_damage_in_a_zip_fails_that_image_alone(tmp_path, method):
    data = bytearray(zip_bytes(IMAGES, method))
    source = open_source(put(tmp_path / "a.zip", bytes(data)))
    data[source.spans[3, 0] + 500] ^= 1
    put(tmp_path / "a.zip", bytes(data))
    found = list(source.read_many())
    assert "a.zip is damaged" in str(found.pop(3))
    assert all(isinstance(content, bytes) for content in found)


def test_parquet_as_hugging_face_writes_it(tmp_path):
    for shard in range(2):
        put(tmp_path / f"data/train-{shard}.parquet", hugging_face_bytes(IMAGES))
    source = open_source(tmp_path)
    assert contents(source) == {
        f"data/train-{shard}.parquet/{name[3:]}": data
        for shard in range(2)
        for name, data in IMAGES.items()
    }
    assert source.classes.names == ["tench", "goldfish", "shark"]
    assert source[7:].classes.indices.tolist() == [-1, 0, 1, -1, 0, 1, -1]
    assert [len(rows) for rows in source.origin.stretches(source.keys, source.spans)] == [
        3,
        3,
        1,
    ] * 2
    assert "'annotation.bytes'" in source.passed_over[0]


@pytest.mark.parametrize("layout", ["data/{}-00000-of-00001", "en/{}/0000", "mnist_{}"])
def test_parquet_splits_are_never_mixed_unasked(tmp_path, layout):
    for split in ("train", "test"):
        columns = {"image": [split.encode()]}
        put(tmp_path / f"{layout.format(split)}.parquet", parquet_bytes(columns))
    with pytest.raises(RegionmillError, match="holds the splits test, train") as refusal:
        open_source(tmp_path)
    assert len(open_source(str(refusal.value).split("'")[-2])) == 2
    train = open_source(tmp_path, split="train")
    assert list(contents(train).values()) == [b"train"] and train.ids.tolist() == [0]
    with pytest.raises(RegionmillError, match="no split named val; it has test, train"):
        open_source(tmp_path, split="val")


def test_parquet_with_plain_bytes_and_named_labels(tmp_path):
    columns = {"content": [b"a", None, b"c"], "Label": ["dog", None, "cat"]}
    source = open_source(put(tmp_path / "a.parquet", parquet_bytes(columns)))
    assert source.keys == [f"a.parquet/00000{row}" for row in range(3)]
    assert source.classes.labels() == columns["Label"]
    first, missing, last = source.read_many()
    assert (first, last) == (b"a", b"c") and "no image bytes" in str(missing)
    assert source.read(0) == b"a"
    put(tmp_path / "a.parquet", parquet_bytes({"content": [b"x", b"y", b"other"]}))
    assert source.read(2) == b"other"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [({"url": ["a.jpg"]}, "without a column of images"), ({"a": [b""], "b": [b""]}, "a, b could")],
)
def test_parquet_without_one_column_of_images(tmp_path, columns, cause):
    with pytest.raises(RegionmillError, match=cause):
        open_source(put(tmp_path / "a.parquet", parquet_bytes(columns)))


@pytest.mark.parametrize("kind", WRITERS)
def test_an_archive_that_is_cut_short_is_blamed(tmp_path, kind):
    data, path = WRITERS[kind](IMAGES), tmp_path / f"a.{kind}"
    source = open_source(put(path, data))
    put(path, data[: len(data) // 2])
    with pytest.raises(OSError, match=f"a.{kind} .*cut short"):
        source.read(len(source) - 1)
    assert "cut short" in str(list(source.read_many())[-1])
    with pytest.raises(RegionmillError, match=f"a.{kind}: .*(truncated|cut short)"):
        open_source(path)


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_neighbours_are_read_with_one_request(tmp_path, monkeypatch, kind):
    source = open_source(put(tmp_path / f"a.{kind}", WRITERS[kind](IMAGES)))
    reads, read = [], files.read
    monkeypatch.setattr(files, "read", lambda *args: reads.append(args) or read(*args))
    assert list(source.read_many()) == list(IMAGES.values()) and len(reads) == 1


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("kind", WRITERS)
def test_archives_on_a_web_server_that_may_ignore_ranges(tmp_path, kind, ranges):
    put(tmp_path / f"a.{kind}", WRITERS[kind](IMAGES))
    with WebServer(tmp_path, ranges) as server:
        source = open_source(f"{server.url}/a.{kind}")
        assert list(contents(source).values()) == list(IMAGES.values())


@pytest.mark.parametrize(
    ("photos", "others"),
    [
        (["a.JPG", "b.JPG"], ["a.png", "b.png", "a.CLS", "b.CLS"]),
        (["a.input.png", "b.input.png"], ["a.target.png", "a.output.cls", "b.output.cls"]),
        (["a.jpg", "a.abnormal.jpg", "a.segway.jpg"], ["a.segmap.png", "a.cls"]),
        (["2024.01.cat.jpg", "2024.02.mask.jpg"], ["2024.01.cat.cls", "2024.02.mask.cls"]),
    ],
)
def test_only_a_field_that_names_an_annotation_is_no_photo(tmp_path, photos, others):
    source = open_source(put(tmp_path / "s.tar", tar_bytes(dict.fromkeys(photos + others, b"7"))))
    assert source.keys == [f"s.tar/{name}" for name in photos]
    assert source.classes.labels() == ["7"] * len(photos)


@pytest.mark.parametrize(
    ("labels", "classes"), [([1.0, np.nan], ["1", None]), ([b"cat", b"dog"], ["cat", "dog"])]
)
def test_parquet_with_a_column_of_names(tmp_path, labels, classes):
    names = ["C:\\cat\\1.jpg", "C:\\dog\\1.jpg"]
    columns = {"data": [b"a", b"b"], "file_name": names, "label": labels, "more": [[b"c"], []]}
    source = open_source(put(tmp_path / "a.parquet", parquet_bytes(columns)))
    assert contents(source) == {"a.parquet/cat/1.jpg": b"a", "a.parquet/dog/1.jpg": b"b"}
    assert source.classes.labels() == classes
    assert "'more'" in source.passed_over[0]


def test_a_shard_goes_on_in_the_row_group_where_the_last_stopped(tmp_path, monkeypatch):
    path = put(tmp_path / "a.parquet", parquet_bytes({"image": [b"a", b"b", b"c"]}))
    source, begun, rows_of = open_source(path), [], parquet._rows_of
    monkeypatch.setattr(parquet, "_rows_of", lambda *args: begun.append(1) or rows_of(*args))
    assert [*source[:1].read_many(), *source[1:2].read_many()] == [b"a", b"b"]
    assert len(begun) == 1
    put(path, parquet_bytes({"image": [b"x", b"y", b"other"]}))
    assert list(source[2:].read_many()) == [b"other"]
