# Zensical's settings, and the order of the pages. The builder adds the API's pages.
site_name: softtwin
site_description: A digital twin for soft pneumatic robots
use_directory_urls: false  # The site opens straight from the disk.
validation: { invalid_links: true, invalid_link_anchors: true }

theme:
  font: false  # A web font would load from the network.
  icon: { logo: lucide/gauge }
  features: [navigation.sections, navigation.tabs, navigation.indexes, navigation.prune, content.code.copy]
extra_css: [site.css]

plugins:
  search: {}
  mkdocstrings:
    handlers:
      python:
        options:
          extensions: [docsite.units]
          heading_level: 2
          show_root_heading: true
          show_root_full_path: false
          show_symbol_type_heading: true
          show_source: false
          show_if_no_docstring: true
          inherited_members: true
          members_order: source
          filters: ["!^_", "!^model_config$"]
          merge_init_into_class: true
          separate_signature: true
          show_signature_annotations: true
          signature_crossrefs: true
          line_length: 100
          docstring_section_style: list
          docstring_options: { warnings: false }  # One entry may describe several arguments.

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

nav:
  - Start:
      - index.md
      - install.md
      - terms.md
      - changelog.md
  - Tutorials:
      - tutorials/design.md
      - tutorials/calibrate.md
      - tutorials/video.md
      - tutorials/control.md
      - tutorials/grasp.md
      - tutorials/task.md
      - tutorials/bench.md
  - Guides:
      - Simulate:
          - simulating.md
          - design.md
          - trunk.md
          - contact.md
          - mujoco.md
          - gripper.md
          - bullet.md
          - plotting.md
      - Calibrate:
          - importing.md
          - importing-formats.md
          - calibration.md
      - Control and learn:
          - control.md
          - policies.md
          - envs.md
          - viewing.md
          - scaling.md
      - Sense by camera:
          - markers.md
          - outline.md
          - spiral.md
          - vision.md
      - Run on hardware:
          - safety.md
          - hardware.md
          - bench.md
          - ci.md
      - Extend:
          - own-task.md
          - adding-a-robot.md
          - drivers.md
  - Reference:
      - commands.md
      - models.md
      - calibration-accuracy.md
      - speed.md
      - formats.md
      - protocol.md
      - architecture.md
