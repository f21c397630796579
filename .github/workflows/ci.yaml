name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    # .ci/run is meant to take 35 minutes at most on two cores, installs included.
    timeout-minutes: 50
    steps:
      - uses: actions/checkout@v7
        with:
          # The upgrade tests run the last release from its commit.
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # The real node needs root.
      - run: sudo env "PATH=$PATH" bash .ci/run
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
      - run: docker build --tag trainwarden .
      - run: docker run --rm --read-only trainwarden manifests --crds >/dev/null
