"""Sphinx's settings. Every example is run, and any warning fails the build."""

import shutil
import sys
from pathlib import Path

import glmnet_bridge
from glmnet_bridge.families.members import is_for_engine
from glmnet_bridge.supported import page

project = "glmnet_bridge"
author = "the glmnet_bridge developers"
copyright = f"2026, {author}"
release = glmnet_bridge.__version__

_here = Path(__file__).parent
sys.path.insert(0, str(_here / "_extensions"))
extensions = [
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "mathml",
    "reference_links",
]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "literal"
smartquotes = False  # a curled "gamma" in a docstring or a message could not be pasted into Python

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_merge_streams = True

autodoc_typehints = "none"
numpydoc_class_members_toctree = False
numpydoc_show_class_members = False
add_module_names = False
toc_object_entries_show_parents = "hide"
reference_links_classes = {
    "classic": "classic.PerceptronResults",
    "images": "ImageResults",
    "paths": "PathResults",
    "plots": "plots",
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {
    "navbar_align": "left",
    "header_links_before_dropdown": 6,
    "secondary_sidebar_items": ["page-toc"],
    "show_toc_level": 2,
}
html_sidebars = {"index": []}
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["manual.css"]

# Sphinx reads only from its own folder, and the notebooks live beside it for users to run.
shutil.copytree(_here.parent / "notebooks", _here / "notebooks", dirs_exist_ok=True)

# The tables of supported.md come from those that give the error messages.
(_here / "generated").mkdir(exist_ok=True)
for _table in page.TABLES:
    (_here / "generated" / f"{_table.__name__}.txt").write_text(_table(), encoding="utf-8")


def _skip_the_engines_members(app, what, name, member, skip, options):
    """Families and links have members that only the rest of the package calls."""
    owner = getattr(glmnet_bridge.families, app.env.temp_data.get("autodoc:class") or "", None)
    return True if isinstance(owner, type) and is_for_engine(owner, name) else None


def setup(app):
    app.connect("autodoc-skip-member", _skip_the_engines_members)
