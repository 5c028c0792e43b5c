"""The manual as a site: ``pip install ".[docs]" && sphinx-build docs build/site``"""

import re
from pathlib import Path

from sphinx.util.inspect import signature as inspect_signature
from sphinx.util.inspect import stringify_signature

import sb3_silfd

project = "sb3_silfd"
release = sb3_silfd.__version__
html_theme = "sphinx_rtd_theme"
html_show_copyright = False
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_inherit_docstrings = False


def _adapt_links(folder: Path, content: list[str]) -> None:
    """The pages link as they would in a checkout. On the site, the README is the first page, and a folder is no page."""

    def adapt(link: re.Match[str]) -> str:
        return link[1] if (folder / link[2]).is_dir() else link[0].replace("../README.md", "index.md")

    content[0] = re.sub(r"\[([^\]\n]*)\]\(([^)#:]+)[^)]*\)", adapt, content[0])


def _constructor_signature(app, kind, name, value, options, signature, returned):
    """Classes with a ``base`` choose their parent in ``__new__``, whose signature says nothing of their arguments."""
    if kind == "class" and "__new__" in {name for cls in value.__mro__ if "sb3_silfd" in cls.__module__ for name in vars(cls)}:
        return stringify_signature(inspect_signature(value.__init__, bound_method=True), show_annotation=False), None


def setup(app):
    app.connect("autodoc-process-signature", _constructor_signature)
    app.connect("source-read", lambda app, name, content: _adapt_links(Path(app.srcdir, name).parent, content))
