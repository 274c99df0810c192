import json
import os
import pickle
import shutil
import tarfile
import uuid

import fsspec
import numpy as np
import pytest

from regionmill.errors import RegionmillError
from regionmill.storage.sources import Origin, open_source
from tests.datasets import edit_json, put, tar_bytes, write_coco, write_voc

NAMES = ["a.jpg", "b c.PNG", "sub/ü 猫.JPEG"]


@pytest.fixture
def folder(tmp_path):
    for name in NAMES:
        put(tmp_path / "images" / name, name)
    return tmp_path / "images"


def contents(source):
    return {key: source.read(index) for index, key in enumerate(source.keys)}


def test_a_folder_is_sorted_and_recursive_without_hidden_files_or_loops(folder, tmp_path):
    for name in (".hidden.jpg", "._a.jpg", ".cache/x.jpg", "__MACOSX/a.jpg", "notes.txt"):
        put(folder / name, "x")
    put(tmp_path / "elsewhere/z.jpg", "z/z.jpg")
    for link, target in {
        "sub/up": folder,
        "top": tmp_path,
        "z": "../elsewhere",
        "me": "me",
    }.items():
        (folder / link).symlink_to(target)
    os.mkfifo(folder / "pipe.jpg")
    source = open_source(folder)
    assert source.keys == [*NAMES, "z/z.jpg"]
    assert source.ids.tolist() == [0, 1, 2, 3]
    assert all(data.decode() == key for key, data in contents(source).items())


def test_a_slice_reads_alone_and_an_origin_survives_json_and_a_move(folder, tmp_path):
    source = open_source(folder)
    part = pickle.loads(pickle.dumps(source[1:]))
    assert (part.keys, part.ids.tolist(), part.read(0)) == (NAMES[1:], [1, 2], b"b c.PNG")
    origin = Origin(**json.loads(json.dumps(source.origin.as_dict())))
    folder.rename(tmp_path / "moved")
    assert origin.moved(tmp_path / "moved").read("a.jpg") == b"a.jpg"


LISTS = {
    "plain": "{0}\n{1}\n{2}\n",
    "windows": "\ufeff{0}\r\n{1}\r\n{2}",
    "old mac": "{0}\r{1}\r{2}\r",
    "blanks": "\n  {0} \n\n\t{1}\t\n \n{2}\n\n",
    "quoted": '"{0}"\n\'{1}\'\n "{2}" \n',
    "comments": "# made by find\n{0}\n{1}\n# old.jpg\n{2}\n",
    "header": "My images\n\npath\n{0}\n{1}\n{2}\n",
    "labels": "{0} 3\n{1} 14\n{2}\t0\n",
    "csv": 'file,label\n{0},cat\n"{1}",dog\n,\n{2};x\n',
    "pairs": "{0} m/0.png\n{1} m/1.png\n{2},m/2.png\n",
    "csv with an index": ",file,mask\n0,{0},m/0.png\n1,{1},m/1.png\n2,{2},m/2.png\n",
}


@pytest.mark.parametrize("form", LISTS)
def test_lists_as_people_save_them(folder, form):
    source = open_source(put(folder / "list.txt", LISTS[form].format(*NAMES)))
    assert contents(source) == {name: name.encode() for name in NAMES}


def test_a_list_keeps_its_order_and_its_lines(folder, tmp_path):
    odd = put(folder / "a, copy.jpg 2.jpg", "odd")
    lines = [
        "images/b c.PNG",
        str(folder / "a.jpg"),
        "images\\sub\\ü 猫.JPEG",
        str(odd),
        "gone.jpg",
    ]
    source = open_source(put(tmp_path / "list.txt", "\n".join(lines)))
    assert source.keys == lines
    assert [source.read(i).decode() for i in range(4)] == [NAMES[1], NAMES[0], NAMES[2], "odd"]
    with pytest.raises(FileNotFoundError):
        source.read(4)
    assert open_source(put(tmp_path / "other.txt", "a.jpg"), images=folder).read(0) == b"a.jpg"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no images found"),
        ("a.jpg\na.jpg\n", "'a.jpg' more than once"),
        ("path,label\na.jpg,1\nTotal,1\n", "the row 'Total,1' names no image"),
        ("x/a.jpg\nx/b.jpg\n", "found none of the images"),
        ("a.jpg\n".encode("utf-16"), "not UTF-8"),
        ("a.jpg\n".encode("utf-16-le"), "not UTF-8"),
        ("é.jpg\n".encode("latin-1"), "not UTF-8"),
    ],
)
def test_bad_lists(folder, content, cause):
    with pytest.raises(RegionmillError, match=f"list.txt: .*{cause}"):
        open_source(put(folder / "list.txt", content))


def test_missing_and_empty_sources(tmp_path):
    with pytest.raises(RegionmillError, match="nothing: no such file"):
        open_source(tmp_path / "nothing")
    with pytest.raises(RegionmillError, match="no images found"):
        open_source(tmp_path)
    with pytest.raises(RegionmillError, match="unpack"):
        open_source(put(tmp_path / "a.tar.gz", "x"))


def test_voc_splits(tmp_path):
    root = write_voc(tmp_path / "voc")
    (root / "JPEGImages/s2.jpg").rename(root / "JPEGImages/s2.PNG")
    assert open_source(root).keys == ["s0", "s1", "s2", "s3"]
    assert open_source(root, split="all").keys == ["s3", "s2", "s1", "s0"]
    source = open_source(root, split="val")
    assert source.origin.annotated
    assert list(contents(source)) == ["s1", "s2", "s3"]
    put(root / "ImageSets/Main/cat.txt", '\ufeffs3  1\r\ns1 -1\r\n\r\n "s0.jpg" \r\ns2 0')
    assert open_source(root, split="Main/cat").keys == ["s3", "s0", "s2"]
    put(tmp_path / "own.txt", "My split\nid\ns2\n")
    assert open_source(root, split=str(tmp_path / "own.txt")).keys == ["s2"]
    with pytest.raises(RegionmillError, match="no split named test; it has all, cat, val"):
        open_source(root, split="test")
    root.rename(tmp_path / "moved")
    assert source.origin.moved(tmp_path / "moved").read("s1")


def test_coco_keeps_its_order_and_ids(tmp_path):
    path = write_coco(tmp_path, 2)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    source = open_source(path)
    assert (source.keys, source.ids.tolist()) == (["s0.jpg", "s1.jpg"], [90, 80])
    assert (source.category_id, source.origin.root) == (5, str(tmp_path / "val"))
    (tmp_path / "val").rename(tmp_path / "pictures")
    with pytest.raises(RegionmillError, match="--images"):
        open_source(path)
    assert open_source(path, images=tmp_path / "pictures").read(1)
    assert open_source(shutil.copy(path, tmp_path / "pictures/_annotations.coco.json")).read(1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda c: c.pop("images"), 'no "images"'),
        (lambda c: c["images"][1].pop("file_name"), "an image has no 'file_name'"),
        (lambda c: c["images"][1].update(id=90), "2 images have the id 90"),
        (lambda c: c["images"][1].update(id=None), "None is no id"),
    ],
)
def test_bad_coco_files(tmp_path, change, cause):
    with pytest.raises(RegionmillError, match=f"instances_val.json: .*{cause}"):
        open_source(edit_json(write_coco(tmp_path, 2), change))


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


def test_tars_that_are_unchanged_are_not_read_again(tmp_path):
    write_shards(tmp_path)
    first = open_source(tmp_path)

    def known(origin):
        return first

    assert open_source(tmp_path, known=known).keys == first.keys
    put(tmp_path / "001.tar", tar_bytes({"new.jpg": b"new"}))
    os.utime(tmp_path / "001.tar", (1, 1))
    assert "001.tar/new.jpg" in open_source(tmp_path, known=known).keys


def test_every_kind_of_source_works_as_a_url(folder, tmp_path):
    write_voc(tmp_path / "voc"), write_coco(tmp_path / "coco"), write_shards(tmp_path / "tars")
    put(tmp_path / "list.txt", "images/a.jpg")
    memory, top = fsspec.filesystem("memory"), f"/{uuid.uuid4().hex}"
    memory.put(str(tmp_path), top, recursive=True)
    for name in (
        *("images", "list.txt", "voc", "coco/annotations/instances_val.json"),
        *("tars", "tars/*.tar", "tars/{000..001}.tar"),
    ):
        remote, local = open_source(f"memory://{top}/{name}"), open_source(tmp_path / name)
        assert list(contents(remote).items()) == list(contents(local).items())
    memory.rm(top, recursive=True)
