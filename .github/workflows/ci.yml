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
    # Debian, since the tests use its Chromium and Postgres. Ubuntu's Chromium is a snap.
    container:
      image: python:3.11-bookworm
      options: --init --tmpfs /dev/shm:exec,size=4g  # The tests keep their temporary files there.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: .ci/run
