# The manual as a site: scripts/docs builds it, and `scripts/docs serve` shows it.
site_name: probjax
strict: true
use_directory_urls: false # So the built site also opens from disk.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

watch: [probjax]

nav:
  - index.md
  - Getting started:
      - tutorial.md
      - recipes.md
      - coming-from.md
  - Writing a model:
      - formulas.md
      - models.md
      - distributions.md
      - hierarchical.md
      - processes.md
      - discrete.md
      - incomplete.md
  - Getting answers:
      - sampling.md
      - fitting.md
      - approximate.md
      - prediction.md
      - workflow.md
      - problems.md
      - devices.md
  - Machine learning:
      - networks.md
      - textbook.md
  - Reference:
      - reference.md
      - reference/models.md
      - reference/distributions.md
      - reference/processes.md
      - reference/sampling.md
      - reference/fitting.md
      - reference/assessment.md
      - reference/problems.md
      - reference/networks.md
      - reference/learners.md
      - reference/plots.md
  - Inside probjax:
      - methods.md
      - benchmarks.md
      - architecture.md
      - extending.md
