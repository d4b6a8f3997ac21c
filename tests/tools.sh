#!/usr/bin/env bash
# Makes the named programs available in .tools/bin, unless PATH has them already.
#
# A program comes from conda-forge, through micromamba or conda; else from its makers' release, checked against the
# checksums that they publish; and otherwise from their Python package or from Debian's.
#
#   TOOLS_DIR      where programs go (default: .tools in the repository)
#   TOOLS_MIRROR   replaces the "https://" of every release URL, such as "http://mirror.example/"
set -euo pipefail

tools=${TOOLS_DIR:-$(cd "$(dirname "$0")/.." && pwd)/.tools}
mirror=${TOOLS_MIRROR:-https://}
os=$(uname -s | tr '[:upper:]' '[:lower:]')
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
PATH=$tools/bin:$PATH
mkdir -p "$tools/bin"

fail() {
  echo "tools.sh: $*" >&2
  exit 1
}

# Sets conda, release, sums, python and debian to the places where a program is to be had.
sources() {
  conda='' release='' sums='' debian='' python=''
  local base
  hashicorp() {
    conda=$1=$2 base=releases.hashicorp.com/$1/$2/$1_$2
    release=${base}_${os}_$arch.zip sums=${base}_SHA256SUMS
  }
  case $1 in
    tofu)
      conda=opentofu=1.11.5 base=github.com/opentofu/opentofu/releases/download/v1.11.5/tofu_1.11.5
      release=${base}_${os}_$arch.zip sums=${base}_SHA256SUMS ;;
    tofu-1.9)
      conda=opentofu=1.9.1 base=github.com/opentofu/opentofu/releases/download/v1.9.1/tofu_1.9.1
      release=${base}_${os}_$arch.zip sums=${base}_SHA256SUMS ;;
    terraform) hashicorp "$1" 1.15.5 ;;
    terraform-1.5) hashicorp terraform 1.5.7 ;;
    terraform-provider-helm) hashicorp "$1" 3.1.2 ;;
    terraform-provider-kubernetes) hashicorp "$1" 3.1.0 ;;
    terraform-provider-random) hashicorp "$1" 3.9.0 ;;
    actionlint)
      conda=actionlint base=github.com/rhysd/actionlint/releases/download/v1.7.7/actionlint_1.7.7
      release=${base}_${os}_$arch.tar.gz sums=${base}_checksums.txt ;;
    talosctl)
      conda=talosctl=1.12.6 base=github.com/siderolabs/talos/releases/download/v1.12.6
      release=$base/talosctl-$os-$arch sums=$base/sha256sum.txt ;;
    kubectl | kube-apiserver)
      conda=kubernetes-$([ "$1" = kubectl ] && echo client || echo server)=1.34.3
      release=dl.k8s.io/release/v1.34.3/bin/$os/$arch/$1 sums=$release.sha256 ;;
    etcd)
      conda=etcd base=github.com/etcd-io/etcd/releases/download/v3.5.21
      release=$base/etcd-v3.5.21-$os-$arch.$([ "$os" = linux ] && echo tar.gz || echo zip) sums=$base/SHA256SUMS ;;
    zig) python=ziglang==0.15.2 ;;
    cargo-zigbuild) python=cargo-zigbuild==0.24.1 ;;
    qemu-aarch64) debian=qemu-user ;;
    wine) debian='wine wine64' ;;
    ip) debian=iproute2 ;;
    unshare) debian=util-linux ;;
    isoinfo) debian=genisoimage ;;
    openssl | curl | zip | unzip | gpg | git | time | cloud-init | zstd | bzip2 | gzip) debian=$1 ;;
    xz) debian=xz-utils ;;
    age | age-keygen) debian=age ;;
    sshd) debian=openssh-server ;;
    ssh-keygen) debian=openssh-client ;;
    libnss_wrapper.so) debian=libnss-wrapper ;;
    *) fail "no source is known for $1" ;;
  esac
}

# The renderer's tests compare bytes with one release of talosctl, so another on PATH will not do. Nor will a Terraform
# from before actions and generated configuration.
is_present() {
  if [[ $1 == *.so ]]; then
    [ -z "$(env LD_PRELOAD="$1" true 2>&1)" ]
    return
  fi
  [ ! -x "/usr/sbin/$1" ] || ln -sf "/usr/sbin/$1" "$tools/bin/$1"
  type -P "$1" >/dev/null || return 1
  case $1 in
    talosctl) [[ $(talosctl version --client --short 2>&1) == *v1.12.6* ]] ;;
    terraform) [[ $(CHECKPOINT_DISABLE=1 terraform version 2>&1) =~ Terraform\ v1\.(1[5-9]|[2-9][0-9]) ]] ;;
  esac
}

# Links the program NAME, or NAME_vVERSION, from somewhere under FOLDER. NAME may end in a release, as in tofu-1.9.
link() {
  local found program=${1%-[0-9]*}
  found=$(find "$2" -type f \( -name "$program" -o -name "${program}_v*" \) | sort | tail -n 1)
  [ -n "$found" ] && chmod +x "$found" && ln -sf "$found" "$tools/bin/$1"
}

from_conda() {
  local installer prefix=$tools/conda/$1
  installer=$(command -v micromamba || command -v conda) || return 1
  [ -n "$conda" ] || return 1
  rm -rf "$prefix"
  "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$conda" >&2 || return 1
  if [ -e "$prefix/bin/$1" ]; then ln -sf "$prefix/bin/$1" "$tools/bin/$1"; else link "$1" "$prefix"; fi
}

from_release() {
  [ -n "$release" ] || return 1
  local folder=$tools/releases/$1 file=${release##*/} wanted got
  rm -rf "$folder" && mkdir -p "$folder"
  curl --fail --silent --show-error --location --output "$folder/$file" "$mirror$release" || return 1
  # A list has a line per file; a file of its own has only the sum.
  wanted=$(curl --fail --silent --show-error --location "$mirror$sums" |
    awk -v file="$file" 'NF == 1 || $2 == file || $2 == "*" file { print $1 }') || return 1
  got=$({ sha256sum 2>/dev/null || shasum -a 256; } <"$folder/$file" | cut -d ' ' -f 1)
  if [ "$got" != "$wanted" ]; then
    rm -rf "$folder"
    fail "$file has the checksum $got, but its makers publish '$wanted'"
  fi
  case $file in
    *.zip) unzip -q "$folder/$file" -d "$folder" && rm "$folder/$file" ;;
    *.tar.gz) tar -xzf "$folder/$file" -C "$folder" && rm "$folder/$file" ;;
    "$1") ;;
    *) mv "$folder/$file" "$folder/$1" ;;
  esac
  link "$1" "$folder"
}

from_python() {
  [ -n "$python" ] || return 1
  local folder=$tools/python/$1
  rm -rf "$folder"
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --target "$folder" "$python" >&2 && link "$1" "$folder"
}

from_debian() {
  [ -n "$debian" ] && command -v apt-get >/dev/null || return 1
  local by_root=env
  [ "$(id -u)" = 0 ] || by_root='sudo -n'
  $by_root apt-get update -qq >&2 &&
    $by_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $debian >&2 || return 1
  is_present "$1"
}

for name in "$@"; do
  is_present "$name" && continue
  sources "$name"
  echo "tools.sh: fetching $name" >&2
  from_conda "$name" || from_release "$name" || from_python "$name" || from_debian "$name" ||
    fail "could not fetch $name; put it on PATH${debian:+ (on Debian it is in $debian)}"
  hash -r
done
