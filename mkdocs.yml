# The documentation site, which `make docs` builds with Zensical.
site_name: jax-he
site_description: Homomorphic encryption as ordinary JAX
docs_dir: build/pages  # from docs/gather_pages.py
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # as GitHub

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Docstrings describe related parameters together, as in "low, high: ...".
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            # Every batch has the last five, which the overview describes once.
            filters: ["!^_", "^__call__$", "!^tree_", "!^(T|flatten|ndim|reshape|transpose)$"]
            heading_level: 1
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Overview: README.md
      - docs/install.md
      - docs/tutorial.md
      - docs/compiling.md
      - docs/examples.md
      - SECURITY.md
      - CHANGELOG.md
  - Guide:
      - Schemes:
          - docs/planning.md
          - docs/parameters.md
          - docs/operations.md
          - docs/ckks.md
          - docs/bootstrapping.md
          - docs/multiparty.md
      - Arithmetic:
          - docs/transforms.md
          - docs/integers.md
      - JAX and files:
          - docs/jax.md
          - docs/files.md
          - docs/file-format.md
          - docs/seal.md
  - API:
      - Overview: docs/api.md
      - jax_he: api/jax_he.md
      - jax_he.bfv: api/jax_he.bfv.md
      - jax_he.bfv.clear: api/jax_he.bfv.clear.md
      - jax_he.bigint: api/jax_he.bigint.md
      - jax_he.ckks: api/jax_he.ckks.md
      - jax_he.ckks.clear: api/jax_he.ckks.clear.md
      - jax_he.dgt: api/jax_he.dgt.md
      - jax_he.gentry_halevi: api/jax_he.gentry_halevi.md
      - jax_he.multiparty: api/jax_he.multiparty.md
      - jax_he.random: api/jax_he.random.md
      - jax_he.rns: api/jax_he.rns.md
      - jax_he.seal: api/jax_he.seal.md
      - jax_he.testing: api/jax_he.testing.md
      - jax_he.transforms: api/jax_he.transforms.md
  - Speed:
      - docs/performance.md
      - docs/cpu.md
      - docs/papers.md
  - Developing:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/cuda.md
