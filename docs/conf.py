"""Sphinx's settings. Every example is run, and any warning fails the build."""

import shutil
from pathlib import Path

import glmnet_bridge
from glmnet_bridge.families.members import is_for_engine
from glmnet_bridge.supported import page

project = "glmnet_bridge"
author = "the glmnet_bridge developers"
copyright = f"2026, {author}"
release = glmnet_bridge.__version__

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "literal"

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_timeout = 600
nb_execution_raise_on_error = True
nb_merge_streams = True

autodoc_typehints = "none"
numpydoc_class_members_toctree = False
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_theme_options = {"navbar_align": "left", "secondary_sidebar_items": []}
html_static_path = ["_static"]
html_css_files = ["tables.css"]

# Sphinx reads only from its own folder, and the notebooks live beside it for users to run.
_here = Path(__file__).parent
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
