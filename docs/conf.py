"""Settings for `make docs`. The source folder is the repository's root, so every link also works in the Markdown."""

import re
from importlib import metadata

from sphinx.application import Sphinx

import verify

# The names load on first use, and autodoc silently leaves out one that fails to.
for name in verify.__all__:
    getattr(verify, name)

project = "kernel-verify"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "build"]
myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # or `--flag` in a sentence gets a dash

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False


def _add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """The sidebar follows the README's table of pages. A page that the table lacks fails the build."""
    if page == root_doc:
        pages = re.findall(r"\]\(([\w/-]+)\.md\)", source[0].partition("\n## Docs\n")[2])
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", *pages, "```", ""])


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_contents)
