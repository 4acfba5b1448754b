# `tbus-gen site` adds these settings to those of generators/site/static/mkdocs.yml.
site_name: TBus
site_description: The specification of the TBus protocol, and the manual of its toolkit.
site_url: !ENV [TBUS_SITE_URL, null]
copyright: TBus was published by Radim Červinka (Brno University of Technology, 2021).

theme:
  favicon: assets/logo.svg
  logo: assets/logo.svg
  features: [navigation.tabs]

extra_css: [assets/tbus.css]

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
      - spec/cloudevents.md
  - Direct:
      - Overview: spec/direct/index.md
      - Messages: spec/direct/messages/index.md
      - spec/direct/rules.md
      - spec/direct/choices.md
      - spec/direct/implementing.md
  - Manual:
      - manual/shell.md
      - manual/your-protocol.md
      - manual/schemas.md
      - manual/check-a-broker.md
      - manual/check-in-ci.md
      - manual/check-a-client.md
      - manual/pytest.md
      - manual/check-an-mqtt-broker.md
      - manual/check-direct.md
      - manual/dialects.md
      - manual/fuzz.md
      - manual/bench.md
      - manual/generate.md
      - manual/python-client.md
      - manual/cpp-client.md
      - manual/services.md
      - manual/dissect.md
      - manual/decode.md
      - manual/analyze.md
      - manual/run-a-broker.md
      - manual/tls.md
      - manual/unix-sockets.md
      - manual/route.md
      - manual/route-ports.md
      - manual/direct.md
      - manual/which-bus.md
      - Extensions:
          - manual/shared.md
          - manual/errors.md
          - manual/local.md
          - manual/auth.md
          - manual/operators.md
          - manual/resilient.md
          - manual/write-an-extension.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/tables.md
      - glossary.md
      - architecture.md
      - figures.md
      - contributing.md
