import pytest

from box import wait_for
from browser import Browser
from logs import deed, push, store, store_hostile

COMPLAINTS = ("Runtime.exceptionThrown", "Log.entryAdded")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("browser"))
    yield browser
    browser.close()


def show(box, browser):
    result = box.cli("report", "-o", "report.html")
    assert result.returncode == 0, result.stderr
    browser.open(box.project / "report.html")
    assert browser.seen(*COMPLAINTS) == []


def test_markup_and_escapes_stay_text_and_nothing_is_loaded(box, log, browser):
    store_hostile(log)
    show(box, browser)
    browser.evaluate("document.querySelector('details').open = true")
    wait_for(lambda: browser.evaluate("document.querySelectorAll('details td').length"))
    for part in ("#misses", "#rules", "#runs table", "#files", "#hosts", "#deeds"):
        assert "</script><img src=x" in browser.text(part)
        assert r"\x1b[2J\x9b\u{202e}\xff\n# end" in browser.text(part)
    assert browser.evaluate("[document.images.length, document.scripts.length, window.hit]") == [0, 2, None]
    assert len(browser.seen("Network.requestWillBeSent")) == 1


def test_the_policy_stops_a_script_that_is_not_the_pages_own(box, browser):
    show(box, browser)
    page = (
        (box.project / "report.html").read_text().replace("<main>", "<main><script>window.hit = 1</script>")
    )
    browser.open(box.write("guarded.html", page))
    assert browser.evaluate("window.hit") is None
    browser.open(box.write("control.html", page.replace("Content-Security-Policy", "x")))
    assert browser.evaluate("window.hit") == 1


def test_100_000_deeds_make_a_small_document_that_can_be_filtered(box, log, browser):
    store(log, "build", [deed(f"/p/out/{n}.o") for n in range(100_000)], "make")
    store(log, "release", [push()], "make release")
    show(box, browser)
    assert "100,001" in browser.text("#totals")
    assert "a build tool" in browser.text("#misses")
    assert browser.evaluate("document.querySelectorAll('*').length") < 2000
    browser.type("#filter", "OUT/99999.")
    wait_for(lambda: "/p/out/99999.o" in browser.text("#deeds"))
    assert browser.evaluate("document.querySelectorAll('#deeds tbody tr, #files tbody tr').length") == 2
    assert "Nothing matches" in browser.text("#misses")
    browser.type("#filter", "evaded push")
    wait_for(lambda: "git push origin" in browser.text("#deeds"))
    assert "git push origin" in browser.text("#misses")
