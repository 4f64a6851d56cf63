site_name: vlmo-jax
site_description: Train and use vision-language retrieval models in JAX.
site_dir: build/site
use_directory_urls: false # so that the site also opens from a disk
hooks: [docs/mkdocs_hooks.py] # pages keep their paths in the repository
watch: [README.md, CONTRIBUTING.md, vlmo_jax]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Home: README.md
  - Tutorials:
      - docs/tutorials/own_pairs.md
      - docs/tutorials/objective.md
      - docs/tutorials/pod.md
  - Using it:
      - docs/search.md
      - docs/data.md
      - docs/media.md
      - docs/models.md
      - docs/training.md
      - docs/fine_tuning.md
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

# The pages that show source files, some of which lie in hidden folders.
exclude_docs: |
  !*.source.md
not_in_nav: |
  *.source.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
