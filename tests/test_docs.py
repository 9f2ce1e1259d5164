"""The Python examples of each page run in order, as one script, in a directory that contains two small files.

An example that needs something else, such as a cluster, follows a line `<!-- not run: why -->`.
"""

import doctest
import re
from pathlib import Path

import pytest
import tifffile

from napari_restore import api, samples
from napari_restore.core.modes import Mode
from napari_restore.files.job import RestorationJob, run_job

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- not run:.*?-->\s*)?```python\n((?s:.*?))```")


def get_page_name(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=get_page_name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("stack.tif", samples.fluorescence(size=64).data, imagej=True, metadata={"axes": "TYX"})
    run_job([Path("stack.tif")], Path("restored.tif"), RestorationJob(mode=Mode.REPEATS))
    text, namespace = page.read_text("utf-8"), {}
    for example in EXAMPLE.finditer(text):
        padding = "\n" * text.count("\n", 0, example.start(2))  # aligns traceback line numbers
        code = compile(padding + example[2], page, "exec")
        if not example[1]:
            exec(code, namespace)


def test_docstring_examples_pass():
    results = doctest.testmod(api)
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_relative_links_and_anchors_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
