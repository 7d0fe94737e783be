# Not yet run: see docs/installing.md.
name: Windows and macOS
on: [workflow_dispatch]
jobs:
  desktop:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.15"
      - name: Test
        run: CI= python packaging/start.py test # these machines have no servers, so tests may skip
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Build the bundle and run an extract from it
        run: |
          python packaging/build_bundle.py
          bix=dist/bix-studio/bix
          [ "$RUNNER_OS" != Windows ] || bix=$bix.cmd
          $bix sample build/sample
          $bix run build/sample/claims.bix.toml --workers 2
          tar -czf dist/bix-studio.tar.gz -C dist bix-studio # an artifact keeps no file modes
      - uses: actions/upload-artifact@v4
        with:
          name: bix-studio-${{ matrix.os }}
          path: dist/bix-studio.tar.gz
