"""Sphinx's settings for `make docs`. The site needs no server and no network, even for its search."""

project = html_title = "kingfisher-twin"
extensions = ["myst_parser"]
myst_heading_anchors = 3
html_theme = "furo"
html_show_copyright = html_show_sphinx = html_copy_source = False
highlight_language = "text"
smartquotes = False  # They would turn the two hyphens of an option into a dash.
