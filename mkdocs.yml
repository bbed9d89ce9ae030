site_name: conformal
site_description: Prediction sets, intervals and boxes with a finite-sample coverage guarantee
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
extra_css: [style.css]
hooks: [docs/pictures.py, docs/mathml.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/signatures.py]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_overloads: false
            show_source: false
            filters: ["!^_", "!^tree_"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Tutorial: [index.md, tutorial.md, guarantees.md]
  - Guides:
      - Basics: [choosing.md, inputs.md, evaluation.md, production.md, rules.md]
      - Methods: [learned.md, ranges.md, distributions.md, conditional.md, long-tails.md, label-shift.md, features.md, joint.md, survival.md, forecasts.md, online.md, cross.md, risk.md, units.md, detection.md]
      - Decisions: [language-models.md, rejection.md, selection.md, outliers.md, probabilities.md, drift.md]
      - With other tools: [sklearn.md, torch.md, jax.md, dask.md, migrating.md, upgrading.md]
      - Extending: [writing-scores.md, writing-calibrators.md]
  - Reference: [api.md, glossary.md, kernel.md, performance.md, format.md, architecture.md]
