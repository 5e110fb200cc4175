# Copy this into .github/workflows, and set the variable LODGER_ARCHIVE to the URL of a release's Linux archive.
name: Test

on: pull_request

permissions:
  contents: read

jobs:
  chart:
    runs-on: ubuntu-24.04
    env:
      LODGER_ARCHIVE: ${{ vars.LODGER_ARCHIVE }}
    steps:
      - uses: actions/checkout@v4
      - name: Install Lodger
        run: |
          curl --fail --silent --show-error --location "$LODGER_ARCHIVE" | tar -xz -C "$RUNNER_TEMP" lodger
          echo "$RUNNER_TEMP" >> "$GITHUB_PATH"
      - name: Install the chart
        run: lodger run --nodes 3 -- helm install web ./chart --wait --timeout 1m
