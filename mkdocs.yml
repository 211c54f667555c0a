site_name: tf_databuf
site_description: The stateful data layer of a TensorFlow training job
site_dir: build/site
use_directory_urls: false # So that the site can be read from the disk.

theme:
  name: readthedocs
extra_css: [site/style.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  /site/*.py
  __pycache__/
not_in_nav: /programs/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [docs/site/doctests.py]
            filters: ["!^_", "^__(call|getitems?|iter|len|next)__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Starting:
      - Installing: install.md
      - Tutorial: tutorial.md
      - Which part do I need?: which-part.md
      - Examples: examples.md
  - Storing data:
      - Tables and arrays: tables.md
      - An image folder: image-folder.md
      - Snapshots: snapshots.md
      - Object storage: object-storage.md
      - Moving over: migrating.md
  - Making batches:
      - A validation split: validation-split.md
      - Views: views.md
      - NumPy batches: numpy.md
      - Packing and mixtures: streams.md
      - Length buckets: buckets.md
      - Sequences: sequences.md
      - The loader: loader.md
  - Training:
      - Training that resumes: training.md
      - Fine-tuning in two phases: fine-tuning.md
      - Inference from a run: inference.md
      - Checkpoints: checkpoints.md
      - JAX and PyTorch: jax-and-pytorch.md
      - Several workers: distributed.md
  - Replay:
      - Buffers: buffers.md
      - Trajectories: trajectories.md
      - Actors: actors.md
  - Looking up:
      - Errors and remedies: errors.md
      - Glossary: glossary.md
      - The command: cli.md
      - Benchmarks: benchmarks.md
  - API reference:
      - api/snapshots.md
      - api/numpy.md
      - api/streams.md
      - api/buckets.md
      - api/sequences.md
      - api/loader.md
      - api/training.md
      - api/buffers.md
      - api/migrating.md
  - In detail:
      - Snapshots: reference/snapshots.md
      - Keys: keys.md
      - Tables: reference/tables.md
      - Views: reference/views.md
      - Packing and mixtures: reference/streams.md
      - Length buckets: reference/buckets.md
      - Sequences: reference/sequences.md
      - The loader: reference/loader.md
      - Training: reference/training.md
      - Checkpoints: reference/checkpoints.md
      - Several workers: reference/distributed.md
      - Moving over: reference/migrating.md
      - The format: format.md
  - Changing it:
      - Architecture: architecture.md
      - Contributing: contributing.md
