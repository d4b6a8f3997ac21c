# Run it as: talos-lab --site site.yaml --isolate -- sh outage.sh
set -e
tofu apply -auto-approve

talos-lab --do lose-host tower
tofu plan # It warns, and destroys nothing.

talos-lab --do restore-host tower
tofu apply -auto-approve
tofu plan -detailed-exitcode
