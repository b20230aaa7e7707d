title: Calibrated uncertainty, checked
author: the calibthesis contributors
copyright: "2026"
only_build_toc_files: true
execute:
  execute_notebooks: "off"  # papermill has already run them
bibtex_bibfiles: [references.bib]
parse:
  myst_enable_extensions: [amsmath, colon_fence, dollarmath]
sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx.ext.viewcode
    - sphinx-mathjax-offline
    - sphinx_proof
  local_extensions:
    generated: _ext
    clutter: _ext
    reference: _ext
    links: _ext
    download: _ext
    sliders: _ext
    sources: _ext
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    bibtex_reference_style: author_year
    copybutton_exclude: ".linenos, .gp, .go"  # so that an example runs as pasted
    html_show_copyright: false
    html_theme_options:
      navbar_persistent: []  # the sidebar has the search box
    myst_heading_anchors: 2
    napoleon_attr_annotations: false
    napoleon_use_ivar: true
    strip_signature_backslash: true  # keeps the underscore that ends a fitted attribute's name
