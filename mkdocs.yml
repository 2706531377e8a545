site_name: nearkin
site_description: Train, measure and search models that find the same thing again.
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.tabs, navigation.footer]

nav:
  - Home: index.md
  - Guide:
      - guide/start.md
      - guide/data.md
      - guide/training.md
      - guide/measuring.md
      - guide/galleries.md
      - guide/video.md
      - guide/serving.md
      - guide/reviewing.md
      - guide/searching.md
      - guide/auditing.md
      - guide/shipping.md
      - guide/scaling.md
      - guide/python.md
  - Reference:
      - reference/index.md
      - Commands: reference/commands.md
      - Routes: reference/routes.md
      - reference/api.md
      - reference/api-parts.md
      - reference/data.md
      - reference/training.md
      - reference/backbones.md
      - reference/without-labels.md
      - reference/reidentification.md
      - reference/validation.md
      - reference/evaluation.md
      - reference/galleries.md
      - reference/naming.md
      - reference/records.md
      - reference/gallery-storage.md
      - reference/gallery-index.md
      - reference/postgres.md
      - reference/serving.md
      - reference/review.md
      - reference/details.md
      - reference/detection.md
      - reference/video.md
      - reference/clustering.md
      - reference/audit.md
      - reference/compression.md
      - reference/distillation.md
      - reference/scaling.md
      - reference/gpu.md
      - reference/python.md
      - reference/parts.md
      - reference/formats.md
      - reference/glossary.md
  - Results:
      - results/index.md
      - results/accuracy.md
      - results/naming.md
      - results/review.md
      - results/upgrades.md
      - results/detection.md
      - results/galleries.md
      - results/small-models.md
      - results/methods.md
      - results/training.md
      - results/clustering.md
  - architecture.md

exclude_docs: "*.py"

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
