# A tag vX.Y.Z publishes the binaries, the image and the chart.
# docs/reference/chart.md lists the variables and the secret.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  IMAGE: ${{ vars.IMAGE_REPOSITORY }}
  CHARTS: ${{ vars.CHART_REPOSITORY }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER }}

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check the variables and the tag
        run: |
          : "${IMAGE:?set the variable IMAGE_REPOSITORY}" "${CHARTS:?set the variable CHART_REPOSITORY}"
          : "${REGISTRY_USER:?set the variable REGISTRY_USER}"
          for version in $(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml) $(yq '.version, .appVersion' config/chart/Chart.yaml); do
            [ "v$version" = "$GITHUB_REF_NAME" ] || { echo "Cargo.toml or Chart.yaml has the version $version"; exit 1; }
          done

  build:
    needs: check
    strategy:
      matrix:
        # The binaries need the runner's glibc or a later one, so it is an old one.
        include:
          - {architecture: amd64, runner: ubuntu-22.04}
          - {architecture: arm64, runner: ubuntu-22.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the image, and see it start
        run: |
          docker build --tag "$IMAGE:${GITHUB_REF_NAME#v}-$ARCHITECTURE" .
          docker run --detach --name lodger "$IMAGE:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
          timeout 60 sh -c 'until docker exec lodger lodger tenant list; do sleep 1; done' || { docker logs lodger; exit 1; }
      - name: Build the binary
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked --bin lodger
          tar -czf "lodger-$GITHUB_REF_NAME-linux-$ARCHITECTURE.tar.gz" LICENSE -C target/release lodger
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: lodger-*.tar.gz
      - name: Push the image
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCHITECTURE"

  build-macos:
    needs: check
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: macos-15-intel}
          - {architecture: arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - name: Build the binary, and see it start
        run: |
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 build --release --locked --bin lodger
          target/release/lodger run --nodes 1 -- target/release/lodger tenant list
          tar --no-mac-metadata -czf "lodger-$GITHUB_REF_NAME-darwin-$ARCHITECTURE.tar.gz" LICENSE -C target/release lodger
      - uses: actions/upload-artifact@v4
        with:
          name: darwin-${{ matrix.architecture }}
          path: lodger-*.tar.gz

  publish:
    needs: [build, build-macos]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: release, merge-multiple: true}
      - name: Package the chart
        run: |
          yq --inplace '.image.repository = strenv(IMAGE)' config/chart/values.yaml
          helm lint --strict config/chart
          helm package config/chart --destination release
      - name: Push one image for both architectures, and the chart
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          docker login "${IMAGE%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version"-{amd64,arm64}
          helm registry login "${CHARTS%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm push "release/lodger-$version.tgz" "oci://$CHARTS"
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd release && sha256sum lodger-* > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes release/*
