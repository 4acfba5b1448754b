# `tbus-gen site` builds this, after adding the pages that it renders from templates/.
site_name: TBus
site_description: The specification of the TBus protocol, and the manual of its toolkit.
site_url: !ENV [TBUS_SITE_URL, null]
copyright: TBus was published by Radim Červinka (Brno University of Technology, 2021).
use_directory_urls: false

theme:
  name: material
  font: false
  favicon: assets/logo.svg
  logo: assets/logo.svg
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.tabs
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      toggle: { icon: material/weather-night, name: Dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      toggle: { icon: material/weather-sunny, name: Light }

extra_css: [assets/tbus.css]
extra_javascript: [assets/search-box.js]
extra:
  generator: false
  # Under this name, it keeps the offline plugin from loading one from another host.
  polyfills: [assets/iframe-worker.js]

plugins:
  - search # makes the index; the engine is generators/site/runtime/search.js
  - offline

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  nav: { omitted_files: warn }
  links: { absolute_links: relative_to_docs, anchors: warn, unrecognized_links: warn }

nav:
  - Home: index.md
  - Specification:
      - Overview: spec/index.md
      - spec/encoding.md
      - Packets: spec/packets/index.md
      - spec/life-cycles.md
      - spec/exchanges.md
      - spec/rules.md
      - spec/write-a-broker.md
      - spec/dialects.md
      - spec/vectors.md
      - Extensions: spec/extensions.md
      - spec/choices.md
      - spec/mqtt.md
  - Manual:
      - manual/check-a-broker.md
      - manual/check-in-ci.md
      - manual/check-a-client.md
      - manual/dialects.md
      - manual/fuzz.md
      - manual/generate.md
      - manual/python-client.md
      - manual/cpp-client.md
      - manual/dissect.md
      - manual/decode.md
      - manual/analyze.md
      - manual/run-a-broker.md
      - manual/tls.md
      - Extensions:
          - manual/shared.md
          - manual/errors.md
          - manual/auth.md
          - manual/operators.md
          - manual/resilient.md
  - Reference:
      - reference/commands.md
      - reference/tables.md
      - architecture.md
      - figures.md
