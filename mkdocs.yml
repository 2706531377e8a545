site_name: nearkin
site_description: Train, measure and search models that find the same thing again.
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - Start here: index.md
  - Tutorial: tutorial.md
  - Guide:
      - data.md
      - training.md
      - backbones.md
      - validation.md
      - evaluation.md
      - galleries.md
      - serving.md
      - details.md
      - methods.md
      - reidentification.md
      - audit.md
      - clustering.md
      - distillation.md
      - compression.md
  - In Python:
      - python.md
      - parts.md
  - At scale:
      - scaling.md
      - gpu.md
      - performance.md
  - Reference:
      - reference.md
      - api/jobs.md
      - api/parts.md
      - formats.md
      - glossary.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
