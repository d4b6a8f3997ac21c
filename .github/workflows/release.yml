name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { platform: linux_amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { platform: linux_arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { platform: darwin_amd64, runner: macos-15, target: x86_64-apple-darwin }
          - { platform: darwin_arm64, runner: macos-15, target: aarch64-apple-darwin }
          - { platform: windows_amd64, runner: windows-2025, target: x86_64-pc-windows-msvc }
          - { platform: windows_arm64, runner: windows-11-arm, target: aarch64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    env:
      TARGET: ${{ matrix.target }}
      # No runner has to have NASM, and no Windows has to have Microsoft's C runtime.
      AWS_LC_SYS_PREBUILT_NASM: "1"
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      CARGO_TARGET_AARCH64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
      AWS_LC_SYS_CFLAGS: -DMY_ASSEMBLER_IS_TOO_OLD_FOR_512AVX
      CC_aarch64_unknown_linux_musl: musl-gcc
    steps:
      - uses: actions/checkout@v4
      - if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install -y musl-tools
      - run: rustup toolchain install stable --profile minimal --target "$TARGET" --no-self-update
      - run: cargo +stable build --locked --profile archive --target "$TARGET" --bin terraform-provider-talos
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          if-no-files-found: error
          path: |
            target/${{ matrix.target }}/archive/terraform-provider-talos
            target/${{ matrix.target }}/archive/terraform-provider-talos.exe

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: binaries
      - name: Check that the tag is the version
        run: |
          chmod +x binaries/linux_amd64/terraform-provider-talos
          test "$(binaries/linux_amd64/terraform-provider-talos --version)" = "terraform-provider-talos ${GITHUB_REF_NAME#v}"
      - name: Pack and sign
        env:
          GPG_PRIVATE_KEY: ${{ secrets.GPG_PRIVATE_KEY }}
        run: |
          printenv GPG_PRIVATE_KEY | gpg --batch --import
          key=$(gpg --list-secret-keys --with-colons | awk -F: '$1 == "fpr" { print $10; exit }')
          make dist BINARIES=binaries GPG_KEY="${key:?the secret GPG_PRIVATE_KEY holds no key}"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
