site_name: gela-nav
site_description: Train and evaluate agents that follow directions, indoors and in the air.
strict: true
use_directory_urls: false  # so that site/index.html opens with no server
exclude_docs: hooks/

theme:
  name: material
  font: false  # it would load them from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - def_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks/reference.py, docs/hooks/repository.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, sim_bridge, envs, agent, training]
          options:
            extensions: [docs/hooks/field_comments.py]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            heading_level: 3
            inherited_members: true
            preload_modules: [gela_core, gela_sim_bridge, gela_envs]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/score-my-model.md
      - how-to/own-policy.md
      - how-to/own-loss.md
      - how-to/own-task.md
      - how-to/real-r2r.md
      - how-to/real-aerialvln.md
      - how-to/own-town.md
      - how-to/cluster.md
      - how-to/live-flight.md
      - how-to/language-model.md
  - Topics:
      - data.md
      - environments.md
      - simulators.md
      - maps.md
      - map2seq.md
      - models.md
      - grounding.md
      - training.md
      - pretraining.md
      - experiments.md
      - identity.md
      - reports.md
      - extending.md
      - clusters.md
      - live.md
      - datasets.md
      - paper.md
  - Evidence:
      - results.md
      - speed.md
      - tried.md
      - differences.md
  - Reference:
      - glossary.md
      - reference/commands.md
      - reference/environments.md
      - reference/python.md
      - formats.md
      - changelog.md
  - Contributing:
      - contributing.md
      - architecture.md
      - development.md
