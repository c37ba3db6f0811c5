"""Open the built book as a reader would: from a static host, with no other network."""

import shutil
import threading
from contextlib import contextmanager
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

from mistlib import chapters

HTML = Path(__file__).parents[2] / "_build" / "html"
NAMES = ("chromium", "chromium-browser", "google-chrome")
BROWSER = next(filter(None, map(shutil.which, NAMES)), None)
FLAGS = ["--disable-gpu", "--disable-quic"]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not BROWSER, reason="no Chromium or Chrome on PATH: pages were not opened"),
]

INSPECT = """async () => {
    await window.MathJax?.startup?.promise;
    const all = selector => [...document.querySelectorAll(selector)];
    const raw = e => !e.querySelector("mjx-container");
    const wide = document.documentElement.scrollWidth > innerWidth + 1;
    return {
        links: all("a[href]").map(a => a.href),
        faults: [
            ...all("mjx-merror").map(e => `broken formula: ${e.textContent}`),
            ...all('[mathcolor="red"]').map(e => `unknown macro: ${e.textContent}`),
            ...all("article .math").filter(raw).map(e => `unrendered formula: ${e.textContent}`),
            ...all("img[src]").filter(e => !e.naturalWidth).map(e => `broken image: ${e.src}`),
            ...(wide ? ["wider than a phone"] : []),
        ],
    };
}"""


@contextmanager
def served(site):
    """Serve the site below a path, as GitHub Pages does, and yield its address."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{site.name}/"
        server.shutdown()


@cache
def anchors(file):
    return {tag["id"] for tag in BeautifulSoup(file.read_bytes(), "html.parser").select("[id]")}


def leads_nowhere(link, site, base):
    url, home = urlsplit(link), urlsplit(base)
    if url.netloc != home.netloc:
        return False  # another site
    file = site.parent / unquote(url.path).lstrip("/")
    if not (url.path.startswith(home.path) and file.is_file()):
        return True
    return bool(url.fragment) and unquote(url.fragment) not in anchors(file)


def faults(site, pages):
    from playwright.sync_api import sync_playwright

    found = []

    def note(fault):
        found.append(f"{name}: {fault}")

    def refuse(route):
        note(f"needs the network: {route.request.url}")
        route.abort()

    with served(site) as base, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=FLAGS)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.set_default_timeout(120_000)
        page.route(lambda url: not url.startswith(base), refuse)
        page.on("response", lambda r: note(f"missing file: {r.url}") if r.status >= 400 else None)
        for name in pages:
            page.goto(base + name)
            seen = page.evaluate(INSPECT)
            broken = [link for link in set(seen["links"]) if leads_nowhere(link, site, base)]
            for fault in [*seen["faults"], *(f"broken link: {link}" for link in broken)]:
                note(fault)
        browser.close()
    return found


def test_every_page_renders():
    pages = sorted(path.relative_to(HTML).as_posix() for path in HTML.glob("book/**/*.html"))
    assert len(pages) > len(chapters._pages()), "run `make html` first"
    found = faults(HTML, [*pages, "genindex.html", "search.html"])
    assert not found, "\n".join(found)
    assert "book/start/index.html" in (HTML / "index.html").read_text()


@pytest.mark.parametrize("name", chapters._pages())
def test_the_download_button_gives_the_notebook(name):
    source = chapters._pages()[name]
    page = HTML / source.relative_to(HTML.parents[1]).with_suffix(".html")
    link = BeautifulSoup(page.read_bytes(), "html.parser").select_one(".notebook-download a")
    assert '"nbformat": 4' in (page.parent / link["href"]).read_text(encoding="utf-8")


def test_each_fault_is_caught(tmp_path):
    site = tmp_path / "site"
    script = next(HTML.rglob("tex-*chtml.js"))
    shutil.copytree(script.parent, site / "mathjax")
    (site / "page.html").write_text(
        rf"""<!doctype html><script defer src="mathjax/{script.name}"></script><article id="top">
        <p class="math">\(x^2\)</p> <p class="math">\(x^2^3\)</p> <p class="math">\(\nosuch\)</p>
        <p class="math">\(x</p> <img src="gone.png"> <script src="/outside.js"></script>
        <a href="#top"></a> <a href="#gone"></a> <a href="gone.html"></a>
        <div style="width: 900px">wide</div></article>"""
    )
    assert sorted(fault.split(": ")[1] for fault in faults(site, ["page.html"])) == [
        "broken formula",
        "broken image",
        "broken link",
        "broken link",
        "missing file",
        "needs the network",
        "unknown macro",
        "unrendered formula",
        "wider than a phone",
    ]
