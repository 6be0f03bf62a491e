# A workflow for a repository that holds postern's source. From any other,
# write: uses: OWNER/postern/contrib/github-action@COMMIT
name: build
on: [push, pull_request]

permissions:
  contents: read

jobs:
  one-step:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./contrib/github-action
        with:
          presets: go
          fail-on-deny: true
          run: go build ./...

  whole-job:
    runs-on: ubuntu-24.04
    defaults:
      run:
        shell: postern-shell {0}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - id: postern
        uses: ./contrib/github-action
        with:
          presets: go
          allow: |
            .archive.ubuntu.com
            security.ubuntu.com
          audit: true
          sudo: true
      - run: sudo apt-get install -y shellcheck
      - run: go vet ./...
      - if: always() && steps.postern.outcome == 'success'
        shell: bash
        run: postern-report
      - if: always() && steps.postern.outcome == 'success'
        uses: actions/upload-artifact@v4
        with:
          name: postern-log
          path: ${{ steps.postern.outputs.log }}
