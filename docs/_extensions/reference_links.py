"""Link inline code that names a public object to its entry in the reference.

The pages hold plain inline code, so they read as well in the repository as when built.

    gb.compare(...), plots.terms, GLMClassifier    a function or class
    effects(), params                              a member of Results
    network.glm, .blend, path.at()                 a member, of the class that the variable suggests
    cluster=, "gamma", np.log, {code}`predict`     nothing

A name that begins with ``gb.`` or ``plots.`` and has no entry is a warning, so it fails the build.
"""

import inspect
import re
from collections import defaultdict

from docutils import nodes
from sphinx.util import logging
from sphinx.util.nodes import make_refnode

import glmnet_bridge

PACKAGE = "glmnet_bridge"
NAME_OR_CALL = re.compile(r"(?P<name>\.?[A-Za-z_][\w.]*)(?P<call>\(.*\))?", re.DOTALL)
SUBMODULES = ("classic", "families", "nn", "plots", "sklearn")
OTHER_PACKAGES = {"np", "pd", "pl", "plt", "sm", "smf", "dd", "df", "scipy", "pandas", "rms"}
# A bare `scale` or `method` may mean the argument as well as the attribute.
ARGUMENTS = {
    name
    for model in (glmnet_bridge.GLM, glmnet_bridge.IteratedGLM)
    for function in (model, model.fit, glmnet_bridge.fit, glmnet_bridge.fit_path)
    for name in inspect.signature(function).parameters
}
# These name a column of output, or something of R's, more often than a member.
COMMON_WORDS = {"share", "survival", "model", "table", "df", "rows", "at", "reference", "glm"}
FORMULA_FUNCTIONS = {"scale", "mean"}


class Reference:
    """The documented objects, by their names within the package."""

    def __init__(self, objects):
        self.entries = {
            name.removeprefix(f"{PACKAGE}."): entry
            for name, entry in objects.items()
            if name.startswith(f"{PACKAGE}.") and not entry.aliased
        }
        self.classes = [name for name, entry in self.entries.items() if entry.objtype == "class"]
        self.by_last_name = defaultdict(list)
        for name in self.entries:
            self.by_last_name[name.rpartition(".")[2]].append(name)

    def find(self, name, is_call, page_class):
        """Return the documented name that inline code means, or None."""
        if name.startswith(("gb.", f"{PACKAGE}.")):
            return self._first([name.partition(".")[2]])
        variable, dot, member = name.rpartition(".")
        if not dot:
            return self._find_bare(name, is_call, page_class)
        if name in self.entries:
            return name
        if variable in OTHER_PACKAGES:
            return None
        suggested = [c for c in self.classes if variable and c.lower().startswith(variable.lower())]
        if page_class in self.classes and "Results" in suggested:  # any fit may be called `result`
            suggested.remove("Results")
        owners = [owner for owner in [*suggested, page_class, "Results"] if owner in self.classes]
        return self._first(f"{owner}.{member}" for owner in owners)

    def is_unmistakable(self, name):
        """Whether a name in a docstring, where most are arguments, can only mean its entry."""
        if name.startswith(("gb.", f"{PACKAGE}.")):
            return name.partition(".")[2] in self.entries
        owner = name.partition(".")[0]
        is_only_class = owner in self.classes and self.by_last_name[owner] == [owner]
        return is_only_class and name in self.entries

    def _find_bare(self, name, is_call, page_class):
        if name in FORMULA_FUNCTIONS or (not is_call and name in ARGUMENTS | COMMON_WORDS):
            return None
        if usual := self._first([f"{page_class}.{name}", f"Results.{name}", name]):
            return usual
        # Elsewhere only a distinctive name is linked: lambda_min or Perceptron, but not error.
        is_distinctive = is_call or "_" in name or name[0].isupper()
        candidates = self.by_last_name[name]
        return candidates[0] if is_distinctive and len(candidates) == 1 else None

    def _first(self, names):
        return next((name for name in names if name in self.entries), None)


def is_plain_code(literal):
    """Whether inline code is free to become a link: it is in no link or heading, nor opted out."""
    if "code" in literal["classes"]:
        return False
    ancestor = literal.parent
    while ancestor is not None:
        if isinstance(ancestor, nodes.reference | nodes.title):
            return False
        ancestor = ancestor.parent
    return True


def must_exist(name):
    """Whether a name claims to be a public function or class, rather than a module."""
    inner = name.removeprefix("gb.")
    return name.startswith(("gb.", "plots.")) and inner not in SUBMODULES


def link_names(app, doctree, page):
    is_entry = page.startswith("generated/")
    reference = Reference(app.env.domains["py"].objects)
    page_class = app.config.reference_links_classes.get(page, "Results")
    for literal in list(doctree.findall(nodes.literal)):
        match = NAME_OR_CALL.fullmatch(literal.astext())
        if not match or not is_plain_code(literal):
            continue
        if is_entry and not reference.is_unmistakable(match["name"]):
            continue
        target = reference.find(match["name"], bool(match["call"]), page_class)
        if target:
            entry = reference.entries[target]
            code = literal.deepcopy()
            link = make_refnode(app.builder, page, entry.docname, entry.node_id, code, title=target)
            literal.parent.replace(literal, link)
        elif must_exist(match["name"]):
            message = f"{match['name']} is not in the reference"
            logging.getLogger(__name__).warning(message, location=literal)


def setup(app):
    # For each page that is not about Results, the class or module that its bare names are in.
    app.add_config_value("reference_links_classes", {}, "html")
    app.connect("doctree-resolved", link_names)
    return {"parallel_read_safe": True}
