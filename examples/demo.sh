#!/usr/bin/env bash
# What `make demo` runs inside the lab: examples/first-cluster, from `init` to `destroy`, with the provider given as $1.
set -euo pipefail
: "${TF_VAR_subnet:?run this through make demo, which starts the lab}"

repository=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
make --silent --no-print-directory -C "$repository" install BINARY="$1" PLUGINS="$work/plugins" >/dev/null
printf 'provider_installation {\n  filesystem_mirror { path = "%s" }\n}\n' "$work/plugins" >"$work/cli.tfrc"
export TF_CLI_CONFIG_FILE=$work/cli.tfrc TF_IN_AUTOMATION=1
cp "$repository/examples/first-cluster/main.tf" "$work"
cd "$work"

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}
# The plan of six nodes is long; its summary and the progress are enough here.
briefly() {
  printf '\n$ %s\n' "$*"
  "$@" -no-color | grep -E '^(Plan:|No changes|.*complete)'
}

tofu init >/dev/null
briefly tofu apply -auto-approve
tofu output -raw talosconfig >talosconfig
tofu output -raw kubeconfig >kubeconfig
export TALOSCONFIG=$work/talosconfig KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache
show talosctl etcd members
show kubectl get nodes -o wide
briefly tofu plan -detailed-exitcode
briefly env TALOS_ALLOW_DESTROY=prod tofu destroy -auto-approve
