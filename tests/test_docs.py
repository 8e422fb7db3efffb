"""The docs say what the code does."""

import re
import runpy

import pytest
from running import CHECKOUT

from nodeproof.plugin.options import TAKING_VALUES
from nodeproof.thresholds import file

DOCS = CHECKOUT / "docs"
PAGES = [CHECKOUT / "README.md", *sorted(DOCS.glob("*.md"))]
GENERATED = runpy.run_path(str(DOCS / "generate.py"))["PAGES"]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnknownMarkWarning")
@pytest.mark.parametrize("name", GENERATED)
def test_generated_pages_are_current(name):
    assert (DOCS / name).read_text() == GENERATED[name](), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_thresholds_examples_are_accepted(page):
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    for example in examples(page, "toml"):
        assert file.parse(example, page.name, site=True)


def test_every_option_is_described():
    described = (DOCS / "running.md").read_text()

    assert [option for option in TAKING_VALUES if option not in described] == []


def test_the_example_check_runs(bed, operator):
    node = bed.add("n1")
    node.gpus()
    node.tool("gpu_burn", "echo GPU 0: OK")
    node.tool("findmnt", "true")
    node.write("sys/class/hwmon/hwmon0/fan1_input", "0\n")
    bed.start()

    run = operator.run(*bed.options, operator.write("test_site.py", examples(DOCS / "writing-checks.md", "python")[0]))

    assert run.nodes["n1"]["checks"] == {"burn": "healthy", "scratch_is_mounted": "healthy", "fans": "monitor"}
