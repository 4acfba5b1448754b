"""The sources of the site, as data. `tbus-gen site` builds it."""
