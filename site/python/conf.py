"""Sphinx's settings for the reference of the Python package."""

from sphinx.application import Sphinx

project = "cholla"
extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "literal"
napoleon_attr_annotations = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False

autodoc_default_options = {
    "members": True,
    "inherited-members": "BaseException,LinearOperator,dict,object,tuple",
    "exclude-members": "__new__",
}
# Otherwise each factor would show the signature of `LinearOperator.__new__`.
autodoc_class_signature = "separated"

autodoc_mock_imports = ["mpi4py"]
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "nature"
html_show_copyright = html_copy_source = False
html_theme_options = {"sidebarwidth": 290}


def give_no_type(app: Sphinx, kind: str, name: str, thing: object, options: object, lines: list[str]) -> None:
    """Napoleon takes whatever a property's docstring has before its first colon for a type."""
    if kind in ("attribute", "data", "property") and lines:
        lines[0] = f": {lines[0]}"


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", give_no_type, priority=0)
