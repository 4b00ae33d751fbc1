import skvalue

project, release = "skvalue", skvalue.__version__
copyright = "2027, the skvalue developers"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx_gallery.gen_gallery"]
exclude_patterns = ["_build"]
html_theme = "furo"
myst_heading_anchors = 3
numpydoc_show_class_members = False
autodoc_typehints = "none"
sphinx_gallery_conf = {"examples_dirs": "../examples", "gallery_dirs": "auto_examples", "download_all_examples": False}
templates_path = ["_templates"]
html_static_path = ["_static"]
