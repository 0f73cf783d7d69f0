"""The index has every page, every link leads somewhere, and quoted messages are real."""

import re
import unittest
from collections import Counter
from functools import cache
from pathlib import Path

from project import ROOT

INDEX = ROOT / "docs" / "README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*MANUAL, *sorted(ROOT.glob("*.md"))]

FENCED_CODE = re.compile(r"^ *```.*?^ *```$", re.MULTILINE | re.DOTALL)
INLINE_CODE = re.compile(r"`[^`\n]*`")
HEADING = re.compile(r"^#+ +(.+)$", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)|(?:src|href)=\"([^\"]+)\"")

SOURCE_FOLDERS = ["capi", "cli", "lib", "models"]
BETWEEN_LITERALS = re.compile(r'"\s*\n\s*"')
PLACEHOLDER = re.compile(r"\{[^{}\n\"]*\}")
SYMPTOM_TABLE = re.compile(r"^\| (?:You see|The report says) \|.*?\n\n", re.MULTILINE | re.DOTALL)


def prose_of(page: Path) -> str:
    return FENCED_CODE.sub("", page.read_text("utf-8"))


@cache
def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them, which numbers a heading that is repeated."""
    seen: Counter[str] = Counter()
    anchors = set()
    for heading in HEADING.findall(prose_of(page)):
        words = LINK.sub("", heading).lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def links_of(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each relative link."""
    links = []
    for in_markdown, in_html in LINK.findall(INLINE_CODE.sub("", prose_of(page))):
        path, _, anchor = (in_markdown or in_html).partition("#")
        if ":" not in path:
            links.append(((page.parent / path).resolve() if path else page, anchor))
    return links


def messages_in_sources() -> str:
    """The sources, with adjacent literals joined and each of fmt's placeholders as an ellipsis."""
    paths = [path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*.[ch]pp")]
    sources = "".join(path.read_text("utf-8") for path in paths)
    return PLACEHOLDER.sub("…", BETWEEN_LITERALS.sub("", sources))


def quoted_symptoms() -> list[str]:
    tables = SYMPTOM_TABLE.findall(prose_of(ROOT / "docs" / "symptoms.md"))
    first_cells = [row.split("|")[1] for table in tables for row in table.strip().splitlines()]
    return [code.strip("`") for cell in first_cells for code in INLINE_CODE.findall(cell)]


class PagesTest(unittest.TestCase):
    maxDiff = None

    def test_the_index_has_every_page(self) -> None:
        listed = {target for target, _ in links_of(INDEX)}
        self.assertEqual(set(MANUAL) - listed, {INDEX})

    def test_every_link_resolves(self) -> None:
        broken = []
        for page in PAGES:
            for target, anchor in links_of(page):
                if not target.exists():
                    broken.append(f"{page.relative_to(ROOT)}: there is no {target}")
                elif anchor and target.suffix == ".md" and anchor not in anchors_of(target):
                    broken.append(f"{page.relative_to(ROOT)}: {target.name} has no #{anchor}")
        self.assertEqual(broken, [])

    def test_the_symptoms_quote_real_messages(self) -> None:
        messages, quotes = messages_in_sources(), quoted_symptoms()
        self.assertGreater(len(quotes), 20)
        self.assertEqual([quote for quote in quotes if quote.rstrip("… ") not in messages], [])


if __name__ == "__main__":
    unittest.main()
