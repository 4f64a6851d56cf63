# `make docs` copies the pages to build/manual, and Zensical builds the site from there. The copy
# has the repository's layout, so that a relative link means the same in both.
site_name: vlmo-jax
site_description: Train and use vision-language retrieval models in JAX.
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false # so that the site also opens from a disk

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/own_pairs.md
      - docs/tutorials/notebook.md
      - docs/tutorials/objective.md
      - docs/tutorials/pod.md
  - Using it:
      - docs/search.md
      - docs/data.md
      - docs/media.md
      - docs/models.md
      - docs/training.md
      - docs/fine_tuning.md
      - docs/mining.md
      - docs/configs.md
      - docs/evaluation.md
      - docs/embedding.md
      - docs/checkpoints.md
      - docs/exporting.md
      - docs/pods.md
  - Python:
      - docs/python.md
      - docs/objectives.md
      - docs/reference.md
  - The papers:
      - docs/vlmo.md
      - docs/fusion.md
      - docs/captioning.md
      - docs/vista.md
      - docs/oa_trans.md
      - docs/unified.md
      - docs/glossary.md
  - Figures:
      - docs/results.md
      - docs/performance.md
  - The code:
      - docs/architecture.md
      - CONTRIBUTING.md
  - CHANGELOG.md

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: math
          class: math
          format: !!python/name:docs.mathml.fence
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
