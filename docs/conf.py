import pymc_robust

project = "pymc-robust"
release = pymc_robust.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["jupyter_execute", "_build"]
html_theme = "furo"
html_title = project
html_show_copyright = False
default_role = "code"
autodoc_typehints = "none"
napoleon_use_ivar = True
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"
