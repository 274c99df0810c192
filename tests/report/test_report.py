import os
import re
import shutil

import numpy as np
import pytest

import regionmill
from regionmill.cli import main
from regionmill.report import page, pictures
from regionmill.storage.sources import open_source
from regionmill.storage.store.selection import Selection
from tests.datasets import put, write_voc
from tests.helpers import GridProposer, random_proposals
from tests.stores import store_from, store_of, write_images

MARKUP = "<img src=x onerror=document.title=1>&amp;\"'{{7*7}}<!--<script>"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A report on images and classes whose names look like markup, one of which failed."""
    folder = tmp_path_factory.mktemp("report")
    voc = write_voc(folder / "voc", classes=("disc", f"</script>{MARKUP}"))
    for path in list(voc.rglob("s0.*")):
        path.rename(path.with_stem(MARKUP))
    put(voc / f"JPEGImages/z{MARKUP}.jpg", b"")
    store = store_from(folder / "out.zarr", open_source(voc))
    other = store_from(folder / "few.zarr", open_source(voc), GridProposer(top_k=3))
    boxes = put(folder / "boxes.json", [{"image_id": "s1", "bbox": [5, 5, 30, 30], "score": 1}])
    out = folder / "report.html"
    command = ["report", store.url, "-o", out, "--truth", voc, "--compare", other.url, boxes]
    assert main([*map(str, command)]) == 0
    return store, out


@pytest.fixture(scope="module")
def browser(made, tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (
        *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"),
        *("disable-background-networking", "disable-component-update", "disable-dev-shm-usage"),
        *("window-size=1280,900", f"user-data-dir={tmp_path_factory.mktemp('profile')}"),
        *(["no-sandbox"] if os.geteuid() == 0 else []),
    ):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(60)
        browser.get(made[1].as_uri())
        browser.find_element("css selector", ".gallery figure.ready")
        yield browser


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
    return browser.execute_script(script + ".map(e => e.textContent)", selector)


def test_the_page_is_whole_alone_and_names_stay_text(browser):
    assert browser.get_log("browser") == []
    assert browser.title == "out.zarr · regionmill report"
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.execute_script("return [...document.images].every(i => i.naturalWidth > 0)")
    assert texts(browser, ".gallery .key") == [MARKUP, "s1", "s2", "s3"]
    assert f"</script>{MARKUP}" in texts(browser, "#class td:first-child")
    assert texts(browser, "#failures td") == [f"z{MARKUP}", "empty file"]
    assert len(texts(browser, ".misses img")) == 8


def test_the_switch_shows_masks_or_boxes(browser):
    assert texts(browser, "#recall td:first-child") == ["out.zarr", "few.zarr"]
    browser.find_element("css selector", "label:has(#show-box)").click()
    assert texts(browser, "#recall td:first-child") == ["out.zarr", "few.zarr", "boxes.json"]


def test_pointing_at_a_pixel_shows_the_proposals_that_cover_it(browser, made):
    from selenium.webdriver import ActionChains

    canvas = browser.find_element("css selector", ".gallery figure.ready:first-child canvas")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas)
    alpha = "return arguments[0].getContext('2d').getImageData(...arguments[1], 1, 1).data[3]"
    for x, y in ((1 / 8, 3 / 8), (7 / 8, 5 / 8)):
        offset = (x - 0.5) * canvas.size["width"], (y - 0.5) * canvas.size["height"]
        ActionChains(browser, duration=0).move_to_element_with_offset(canvas, *offset).perform()
        [rank] = np.flatnonzero(made[0][0].masks()[:, int(y * 48), int(x * 64)])
        browser.find_element("xpath", f"//*[@class='ranks'][starts-with(., '#{rank} ')]")
        assert browser.execute_script(alpha, canvas, [x * 512, y * 384]) == 0
        assert browser.execute_script(alpha, canvas, [(1 - x) * 512, y * 384]) > 0


def test_changed_images_are_left_out_and_moved_ones_are_found(tmp_path):
    folder = write_images(tmp_path / "images", 3)
    store = store_from(tmp_path / "out.zarr", open_source(folder))
    moved = folder.rename(tmp_path / "moved")
    shutil.copy(moved / "000.png", moved / "001.png")
    page.write_report(store.url, tmp_path / "a.html", root=moved)
    text = (tmp_path / "a.html").read_text()
    assert text.count("<canvas") == 2
    assert "has changed since" in text


def test_a_store_with_nothing_done_has_a_report(tmp_path):
    store = store_of(tmp_path / "store", [random_proposals()], skip=[0])
    page.write_report(store.url, tmp_path / "a.html")
    assert "<dt>not done yet</dt><dd>1</dd>" in (tmp_path / "a.html").read_text()


def test_the_page_is_bounded(tmp_path, monkeypatch):
    store = store_of(tmp_path / "failed", [random_proposals(), *["x" * 250] * 3000], shard_size=500)
    assert page.write_report(store.url, tmp_path / "a.html") < 250_000
    assert "3,000 of 3,001" in (tmp_path / "a.html").read_text()
    monkeypatch.setattr(pictures, "GALLERY_BYTES", 100_000)
    store = store_from(tmp_path / "many", open_source(write_images(tmp_path / "images", 30)))
    assert 50_000 < page.write_report(store.url, tmp_path / "b.html") < 140_000


def test_ar_by_size_is_given_for_every_store(made):
    section = made[1].read_text().partition('<section id="ar">')[2].partition("</section>")[0]
    names = ["out.zarr", "few.zarr", "out.zarr", "few.zarr", "boxes.json"]
    assert re.findall(r"</span>([\w.]+)</td>", section) == names
    figures = regionmill.evaluate(made[0], made[1].parent / "voc")
    assert f"{figures['by_size']['small']['box']['10']['ar']:.3f}" in section


def test_the_filters_choose_what_is_scored_and_shown(made, tmp_path):
    voc, out = made[1].parent / "voc", tmp_path / "a.html"
    for flags in (["--objects"], ["--min-area", "100000"]):
        assert main(["report", made[0].url, "-o", str(out), "--truth", str(voc), *flags]) == 0
    assert "0 proposals an image" in out.read_text()
    assert out.read_text().count('"predicted": []') == 4


def test_only_an_earlier_report_is_replaced(made, tmp_path, capsys):
    earlier = shutil.copy(made[1], tmp_path / "a.html")
    assert main(["report", made[0].url, "-o", str(earlier)]) == 0
    for text in ("<!doctype html><title>Mine</title><p>regionmill report</p>", ""):
        other = put(tmp_path / "index.html", text)
        assert main(["report", made[0].url, "-o", str(other)]) == 2
        assert other.read_text() == text
    assert "is no report" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "notes.txt"], ".html"),
        (["--compare", "x"], "needs --truth"),
        (["--split", "val"], "needs --truth"),
    ],
)
def test_refusals(made, capsys, flags, cause):
    assert main(["report", made[0].url, *flags]) == 2
    assert cause in capsys.readouterr().err


def test_the_gallery_draws_the_objects_and_leaves_other_proposals_to_the_pointer(made):
    store, _ = made

    def first_picture(**filters):
        selection = Selection.of(store, None, filters, "upright")
        [item] = pictures.Pictures(store, selection).gallery(np.array([1]))
        return item["picture"]

    assert first_picture(objects=True, min_confidence=0) != first_picture()
    assert first_picture(min_area=5) == first_picture()
