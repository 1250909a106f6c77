site_name: aiem-jax
site_description: Dense video captioning in JAX
use_directory_urls: false  # so that site/index.html also opens without a server
exclude_docs: |
  *.py
  __pycache__/

# A broken link or anchor, or a page that the nav lacks, fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# The site asks no other host for anything, so code is highlighted at build time.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]
markdown_extensions:
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

nav:
  - Overview: index.md
  - Guides:
      - Captioning: captioning.md
      - Captions with no training: zero-shot.md
      - Speech: speech.md
      - Correcting drafts: correcting.md
      - Training: training.md
      - Scoring: scoring.md
      - Exporting and sharing: export.md
      - Checking a machine: check.md
      - Planning a run: plan.md
      - Pods and GPU hosts: pods.md
      - Sweeps: sweeps.md
      - Extending: extending.md
      - seqio tasks and TFDS: tasks.md
      - Action phrases: phrases.md
      - Pretraining: pretraining.md
      - Reproducing AIEM: reproducing.md
      - The two-stage system: two-stage.md
  - Reference:
      - Annotation files: annotations.md
      - Videos and feature files: videos.md
      - Formats and limits: formats.md
      - Commands: cli.md
      - Config keys: config.md
      - Python API: api.md
      - Pretrained backbones: backbones.md
      - The store: store.md
      - The span model: spans.md
      - Architecture: architecture.md
      - Details of methods: methods.md
  - Results:
      - Benchmarks: benchmarks.md
      - Scores: results.md
      - Scores on a task of your own: own-task.md
      - Two-stage scores: two-stage-results.md
      - Speed: speed.md
      - Time of commands: commands.md
