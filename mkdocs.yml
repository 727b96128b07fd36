site_name: Lumigrad
site_description: Neural networks in plain NumPy, trained as native code
strict: true
use_directory_urls: false # so that the built pages also work from the file system

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

extra_css: [style.css]

validation:
  omitted_files: warn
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
          paths: [src] # read, not imported
          options:
            extensions: [tools/docstring_examples.py]
            docstring_options:
              # A "Returns:" section is one paragraph, not a list of named values.
              returns_multiple_items: false
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_root_toc_entry: false
            show_labels: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 100
            merge_init_into_class: true
            members_order: __all__
            show_overloads: false
            filters:
              - "!^_"
              - "^__call__$"
              # Methods that only the library's other packages call.
              - "!^(as_cotangent|dense_on|from_plain|moved|packed|runs|tied|to_plain)$"

nav:
  - Start:
      - Lumigrad: index.md
      - A tour: tour.md
      - From PyTorch, JAX and Lux: coming-from.md
      - Examples: examples.md
      - FAQ by symptom: faq.md
      - Types: types.md
      - Upgrading: upgrading.md
  - Models:
      - Layers: layers.md
      - Parameters: parameters.md
      - Kernels: kernels.md
      - Losses: losses.md
      - Optimisers: optimisers.md
      - Training: training.md
      - Files: files.md
      - Export: export.md
      - scikit-learn: scikit-learn.md
  - Functions:
      - Differentiation: differentiation.md
      - Existing code: existing-code.md
      - NumPy on traced values: numpy.md
      - Linear algebra: linalg.md
      - Compilation: compilation.md
      - Differential equations: odes.md
      - Solvers: solvers.md
  - Hardware:
      - Performance: performance.md
      - Processors: processors.md
      - Devices: devices.md
      - MPI: mpi.md
  - API reference:
      - lumigrad: reference/lumigrad.md
      - nn: reference/nn.md
      - ops: reference/ops.md
      - optim: reference/optim.md
      - losses: reference/losses.md
      - init: reference/init.md
      - random: reference/random.md
      - tree: reference/tree.md
      - sklearn: reference/sklearn.md
      - testing: reference/testing.md
  - Contributing:
      - Architecture: architecture.md
