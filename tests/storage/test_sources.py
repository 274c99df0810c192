import json
import os
import pickle
import shutil
import uuid

import fsspec
import pytest

from regionmill.errors import RegionmillError
from regionmill.storage.sources import FileStats, Origin, open_source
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
    "ids first": "1 {0}\n2 {1}\n3 {2}\n",
    "ids first, under a header": "id path\n1 {0} 7\n2 {1} 7\n3 {2} 7\n",
    "mxnet": "0\t3.0\t{0}\n1\t4.0\t{1}\n2\t4.0\t{2}\n",
    "csv without a header": '0,{0}\n1,"{1}"\n2,{2}\n',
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
        ("a.jpg".encode("utf-16-le"), "NUL"),
        ("<!DOCTYPE html>\n<a href=a.jpg>a.jpg</a>", "is a web page"),
        ("a.jpg\nb.tar\n", "only archives of one kind"),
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
    assert source.stat().sizes.tolist() == list(map(len, contents(source).values()))
    put(root / "ImageSets/Main/cat.txt", '\ufeffs3  1\r\ns1 -1\r\n\r\n "s0.jpg" \r\ns2 0')
    assert open_source(root, split="Main/cat").keys == ["s3", "s0", "s2"]
    put(tmp_path / "own.txt", "My split\nid\ns2\n")
    assert open_source(root, split=str(tmp_path / "own.txt")).keys == ["s2"]
    with pytest.raises(RegionmillError, match="no split named test; it has all, cat, val"):
        open_source(root, split="test")
    with pytest.raises(RegionmillError, match="a split needs a VOC root"):
        open_source(root / "JPEGImages", split="val")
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


def test_every_kind_of_source_works_as_a_url(folder, tmp_path):
    write_voc(tmp_path / "voc"), write_coco(tmp_path / "coco")
    for shard in range(3):
        put(tmp_path / f"tars/{shard:03}.tar", tar_bytes({"a.jpg": bytes([shard])}))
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


def test_a_listed_file_may_start_with_a_hash(folder, caplog):
    put(folder / "#1.jpg", "x"), put(folder / "# 2.jpg", "x")
    source = open_source(put(folder / "list.txt", "# mine\n#1.jpg 0\n# 2.jpg 0\n#a.jpg 0\na.jpg 0"))
    assert source.keys == ["#1.jpg", "# 2.jpg", "a.jpg"]
    assert "'#a.jpg 0': a comment" in caplog.text and "mine" not in caplog.text


@pytest.mark.parametrize("length", [50_000, 5_000_000])
def test_a_huge_line_is_not_echoed(folder, length):
    with pytest.raises(RegionmillError, match="characters") as refusal:
        open_source(put(folder / "list.txt", "a.jpg\n" + "x" * length))
    assert len(str(refusal.value)) < 400


def test_a_python_list_of_paths(folder, monkeypatch):
    monkeypatch.chdir(folder)
    source = open_source(path for path in [folder / NAMES[2], "a.jpg"])
    assert contents(source) == {str(folder / NAMES[2]): NAMES[2].encode(), "a.jpg": b"a.jpg"}
    for paths, cause in [
        ([], "no images"),
        ([3], "a source is a path"),
        (["a\0.jpg"], "NUL"),
        (["memory://me:hunter2@host/a.jpg"], "memory://host/a.jpg holds credentials"),
    ]:
        with pytest.raises(RegionmillError, match=cause):
            open_source(paths)


def test_a_folder_says_what_it_passed_over(folder, caplog):
    left_out = [".hidden.jpg", ".thumbs/x/y/a.jpg", "raw/a.CR2", "more.tar.gz"]
    for name in [*left_out, "._a.jpg", "notes.txt", ".git/objects/0a/1b"]:
        put(folder / name, "x")
    source = open_source(folder)
    assert source.keys == NAMES
    assert [line.partition(":")[0] for line in source.passed_over] == [
        "passed over 'raw/a.CR2'",
        "passed over 'more.tar.gz'",
        "passed over '.hidden.jpg' and 1 more",
    ]
    assert all(line in caplog.text for line in source.passed_over)
    with pytest.raises(RegionmillError, match=r"no images found; passed over 'a\.CR2'"):
        open_source(folder / "raw")


def test_a_hidden_folder_of_an_object_store_gets_a_notice_too():
    top = f"/{uuid.uuid4().hex}"
    names = ("a.jpg", "b/.old/c/d/e.jpg", ".git/objects/0a")
    fsspec.filesystem("memory").pipe({f"{top}/{name}": b"x" for name in names})
    source = open_source(f"memory://{top}")
    assert source.keys == ["a.jpg"]
    assert source.passed_over == ("passed over 'b/.old/': hidden by a leading dot",)


def test_many_files_are_read_in_order_however_large(tmp_path, monkeypatch):
    monkeypatch.setattr("regionmill.storage.sources.origin.STRETCH_BYTES", 10)
    expected = [bytes(size) for size in range(20)]
    paths = [put(tmp_path / f"{len(data)}.jpg", data) for data in expected]
    *found, missing = open_source([*paths, tmp_path / "gone.jpg"]).read_many()
    assert found == expected and isinstance(missing, FileNotFoundError)


def test_a_file_that_keeps_its_size_and_time_gets_a_new_version(tmp_path):
    path = put(tmp_path / "a.jpg", "old")
    source, status = open_source(path), path.stat()
    before = source.stat()
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # the file system's clock is coarse
        put(path, "new")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert source.stat().versions != before.versions


def test_sizes_and_versions_show_what_changed(folder):
    source = open_source(folder)
    before = source.stat()
    assert before.sizes.tolist() == [len(name.encode()) for name in NAMES]
    os.utime(folder / NAMES[0], (5, 5))
    (folder / NAMES[1]).unlink()
    after = source.origin.stat(source.keys)
    assert after.sizes.tolist() == [before.sizes[0], FileStats.MISSING, before.sizes[2]]
    assert (after.versions == before.versions).tolist() == [False, False, True]


def test_keys_with_two_slashes_in_an_object_store(tmp_path):
    memory, top = fsspec.filesystem("memory"), f"/{uuid.uuid4().hex}"
    expected = {name: name.encode() for name in ("/a.jpg", "b.jpg", "c//d.jpg", "c//e/f.jpg")}
    memory.pipe({f"{top}/{name}": data for name, data in expected.items()})
    assert contents(open_source(f"memory://{top}")) == expected


@pytest.mark.parametrize(
    "file_name",
    ["images\\{}", "..\\..\\label-studio\\media\\upload\\4\\{}", "/data/upload/1/{}", "./{}"],
)
def test_coco_file_names_with_a_labelling_tools_own_folders(tmp_path, file_name):
    names = ["gone.png", "a.png", "b.png"]
    for name in names[1:]:
        put(tmp_path / "images" / name, name)
    listed = [{"id": n, "file_name": file_name.format(name)} for n, name in enumerate(names)]
    source = open_source(put(tmp_path / "result.json", {"images": listed}))
    missing, *found = source.read_many()
    assert isinstance(missing, FileNotFoundError) and found == [b"a.png", b"b.png"]


def test_a_tables_column_of_masks_is_not_taken_for_its_images(folder):
    assert open_source(put(folder / "a.csv", "mask_path,photo\nb c.PNG,a.jpg\n")).keys == ["a.jpg"]
