name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      # The lab needs Debian 12's packages.
      image: rust:1.95-bookworm
      # The tests make network namespaces and open perf events. --init reaps the servers that they end.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
