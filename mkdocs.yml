site_name: lightning-gnn
site_description: Train graph neural networks with PyTorch Lightning.
strict: true
use_directory_urls: false
exclude_docs: |
  theme/*.py
  theme/__pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: deep purple}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: deep purple}
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.follow]
extra_css: [theme/extra.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/theme/docstrings.py]
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - index.md
      - tutorial.md
      - from_pyg.md
      - choosing.md
      - debugging.md
  - Guides:
      - Tasks:
          - guides/node_classification.md
          - guides/link_prediction.md
          - guides/edge_prediction.md
          - guides/graph_classification.md
          - guides/self_supervised.md
      - Data:
          - guides/tables.md
          - guides/databases.md
          - guides/graphs.md
          - guides/heterogeneous.md
          - guides/temporal.md
          - guides/transforms.md
      - Training:
          - guides/training.md
          - guides/inference.md
          - guides/serving.md
          - guides/checks.md
          - guides/diagnostics.md
          - guides/experiments.md
      - Scale:
          - guides/mini_batches.md
          - guides/large_graphs.md
          - guides/gpu.md
          - guides/multi_gpu.md
      - Extending:
          - guides/own_models.md
          - guides/plugins.md
  - Concepts:
      - concepts/batches.md
      - concepts/encoders.md
      - concepts/grand.md
      - concepts/dynamics.md
      - architecture.md
      - concepts/glossary.md
  - Reference:
      - reference/training.md
      - reference/graph.md
      - reference/datasets.md
      - reference/transforms.md
      - reference/samplers.md
      - reference/encoders.md
      - reference/dynamics.md
      - reference/solvers.md
      - reference/tasks.md
      - reference/link.md
      - reference/pretraining.md
      - reference/ops.md
      - reference/plugins.md
      - reference/formats.md
  - Results: results.md
