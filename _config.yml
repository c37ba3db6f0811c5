title: mistlib
author: the mistlib authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", _build, benchmarks, dist, mistlib, tests, "**.ipynb_checkpoints"]

execute:
  execute_notebooks: "off"  # papermill runs the chapters; this renders what they store
  stderr_output: warn

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

bibtex_bibfiles: [book/references.bib]

sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx_exercise
    - sphinx_proof
    - sphinx-mathjax-offline
  local_extensions:
    generated: book/_ext
  config:
    html_title: mistlib
    html_static_path: [book/_static]
    html_css_files: [book.css]
    templates_path: [book/_templates]
    html_show_copyright: false
    html_sourcelink_suffix: ""
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
      use_download_button: true
      use_fullscreen_button: false
    myst_heading_anchors: 3
    nb_merge_streams: true
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_inherit_docstrings: false
    autodoc_default_options:
      members: true
      # scikit-learn adds the set_*_request methods, with links into its own manual.
      exclude-members: >-
        bounds, set_fit_request, set_predict_request, set_predict_proba_request,
        set_score_request, set_transform_request
    default_role: literal
    napoleon_use_ivar: true
    add_module_names: false
    toc_object_entries_show_parents: hide
