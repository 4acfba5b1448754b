# The settings of every site. A site adds its name and its navigation.
use_directory_urls: false

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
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

extra_css: [assets/site.css]
extra_javascript: [assets/search-box.js]
extra:
  generator: false
  # Under this name, it keeps the offline plugin from loading one from another host.
  polyfills: [assets/iframe-worker.js]

plugins:
  - search # makes the index; the engine is search.js
  - offline

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - tbus.generators.site.narrow_screens:NarrowScreens
  - toc: { permalink: true }

validation:
  nav: { omitted_files: warn }
  links: { absolute_links: relative_to_docs, anchors: warn, unrecognized_links: warn }
