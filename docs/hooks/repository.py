"""Links are written to work in the repository. This gives the site the files outside docs/ that they lead to."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
PAGES = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}
LINK = re.compile(r"(?<=\]\()[^)#]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES.items():
        files.append(File.generated(config, page, content=(ROOT / source).read_text("utf-8")))
    linked = {_source(each, link) for each in files.documentation_pages() for link in LINK.findall(each.content_string)}
    for source in sorted(linked - PAGES.keys()):
        if not source.startswith("docs/") and (path := ROOT / source).is_file():
            listing = f"# {source}\n\n````{path.suffix[1:].replace('cff', 'yaml')}\n{path.read_text('utf-8')}````\n"
            files.append(File.generated(config, _page(source), content=listing, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    folder = posixpath.dirname(page.file.src_uri)
    return LINK.sub(lambda link: posixpath.relpath(_page(_source(page.file, link[0])), folder or "."), markdown)


def _source(page: File, link: str) -> str:
    """Where a link leads in the repository."""
    folder = "" if page.src_uri in PAGES.values() else posixpath.dirname(f"docs/{page.src_uri}")
    return posixpath.normpath(posixpath.join(folder, link))


def _page(source: str) -> str:
    return source.removeprefix("docs/") if source.startswith("docs/") else PAGES.get(source, f"files/{source}.md")
