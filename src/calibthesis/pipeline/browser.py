"""Opens the book in the machine's Chromium. Run as a module, it prints a page to PDF."""

import io
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from pypdf import PdfReader

from calibthesis._files import write_atomically

# A link to a picture or a table on this disk would lead nowhere for the PDF's reader.
_REMOVE_FILE_LINKS = """[...document.links]
    .filter(a => a.protocol == 'file:' && a.pathname != location.pathname)
    .forEach(a => a.removeAttribute('href'))"""
_ADD_CONTENTS = """() => {
    document.querySelectorAll('.headerlink').forEach(link => link.remove());
    const headings = [...document.querySelectorAll('.toctree-wrapper > section > h2')];
    const contents = Object.assign(document.createElement('nav'), {className: 'pdf-contents'});
    contents.innerHTML = '<h2>Contents</h2>';
    headings.forEach((heading, k) => {
        const link = Object.assign(document.createElement('a'), {href: `#chapter-${k}`});
        heading.id = `chapter-${k}`;
        link.append(heading.textContent, document.createElement('span'));
        contents.append(link);
    });
    document.querySelector('.toctree-wrapper')?.before(contents);
    return headings.map(heading => heading.textContent);
}"""
_NUMBER_CONTENTS = """numbers => document.querySelectorAll('.pdf-contents span')
    .forEach((span, k) => span.textContent = numbers[k])"""


@contextmanager
def offline_page() -> Iterator[Page]:
    """A tab that can read files, but not the network."""
    names = (os.environ.get("CALIBTHESIS_BROWSER"), "chromium", "chromium-browser", "google-chrome")
    programs = [path for name in names if name and (path := shutil.which(name))]
    if not programs:
        raise OSError("Chromium was not found; install it, or set CALIBTHESIS_BROWSER to its path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=programs[0], args=["--disable-quic"])
        yield browser.new_page(offline=True)


def load(page: Page, file: Path) -> None:
    """Opens a file, and waits until MathJax has typeset it."""
    page.goto(file.resolve().as_uri(), timeout=300_000)
    page.evaluate("async () => { await window.MathJax?.startup?.promise }")


def print_to_pdf(file: Path, pdf: Path) -> None:
    """Prints twice, since only the first print says on which page each chapter begins."""
    with offline_page() as page:
        titles = _prepare(page, file)
        numbers = _page_numbers(PdfReader(io.BytesIO(_print(page))))
        _prepare(page, file)  # a print leaves the page with another layout
        page.evaluate(_NUMBER_CONTENTS, [numbers["".join(title.split())] for title in titles])
        write_atomically(pdf, _print(page))


def _prepare(page: Page, file: Path) -> list[str]:
    """Loads the file, unfolds it, adds a contents page, and returns the chapters' titles."""
    load(page, file)
    page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    page.evaluate(_REMOVE_FILE_LINKS)
    return page.evaluate(_ADD_CONTENTS)


def _print(page: Page) -> bytes:
    margin = dict.fromkeys(("top", "bottom", "left", "right"), "18mm")
    return page.pdf(
        format="A4",
        margin=margin,  # type: ignore[arg-type]
        scale=0.85,
        outline=True,
        tagged=True,
        display_header_footer=True,
        header_template="<span></span>",
        footer_template='<div class="pageNumber" style="margin: auto; font-size: 8pt"></div>',
    )


def _page_numbers(pdf: PdfReader) -> dict[str, int]:
    """The page of each second-level heading in the outline, by its title without spaces."""
    headings = (item for group in pdf.outline if isinstance(group, list) for item in group)
    return {
        "".join(str(heading.title).split()): (pdf.get_destination_page_number(heading) or 0) + 1
        for heading in headings
        if not isinstance(heading, list)
    }


if __name__ == "__main__":
    try:
        print_to_pdf(*map(Path, sys.argv[1:]))
    except OSError as error:
        sys.exit(f"pdf: {error}")
