"""The manual stays true to the code, and to itself."""

import re
from pathlib import Path

from docs import generate_api

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md"), *ROOT.glob("examples/*/*.md")]
PAGES.append(ROOT / "models" / "README.md")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_api_reference_is_current():
    assert generate_api.PAGE.read_text(encoding="utf-8") == generate_api.page(), "run: make docs"


def test_every_public_function_documents_its_parameters_and_its_result():
    missing = []
    for path, item in generate_api.public_objects():
        function = generate_api.constructor(item) if item.is_class else item
        text = "\n".join(
            each.docstring.value for each in (item, function) if each and each.docstring
        )
        if not text:
            missing.append(path)
        if function is None or "dataclass" in item.labels or text.startswith("See `"):
            continue
        names = [each.name for each in function.parameters if each.name not in ("self", "cls")]
        missing += [f"{path}({name})" for name in names if f" {name}:" not in text]
        if str(function.returns) != "None" and not re.search("Returns:|Yields:", text):
            missing.append(f"{path} -> {function.returns}")
    assert missing == []


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []


def test_the_index_lists_every_page():
    index = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/*/*.md")]
    assert [page for page in pages if f"({page})" not in index] == []
