# Everything here does its own set-up: tests/tools.sh puts missing programs into .tools.

NAMESPACE := $(shell sed -n 's/^namespace = "\(.*\)"/\1/p' Cargo.toml)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PLATFORM := $(shell uname -s | tr A-Z a-z)_$(shell uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
TARGET := $(or $(CARGO_TARGET_DIR),target)

# Where both CLIs look for providers when their configuration names no other place.
PLUGINS ?= $(HOME)/.terraform.d/plugins
# Outside test data, which is not part of this repository.
DATA ?= ../shared/data

TEST_TOOLS := tofu tofu-1.9 terraform terraform-1.5 talosctl kubectl kube-apiserver etcd \
	terraform-provider-helm terraform-provider-kubernetes \
	isoinfo openssl curl zip unzip gpg git sshd ssh-keygen libnss_wrapper.so cloud-init xz zstd bzip2 gzip age age-keygen \
	unshare ip

export PATH := $(CURDIR)/.tools/bin:$(PATH)
export CHECKPOINT_DISABLE := 1

.PHONY: build tools demo docs test faults soak conformance peers witness bench acceptance fuzz fuzz-render lint install dist platforms

build: ## The provider and the lab, for development
	cargo build --locked --workspace --bins --tests

demo: ## Build a 3+3 cluster in the lab, look at it, and destroy it
	tests/tools.sh tofu talosctl kubectl
	CARGO_INCREMENTAL=0 cargo build --locked --workspace --bins
	$(TARGET)/debug/talos-lab -- examples/demo.sh $(abspath $(TARGET))/debug/terraform-provider-talos

tools: ## The programs that the tests need
	tests/tools.sh $(TEST_TOOLS)

test: tools ## Every test that needs no outside data; SKIP=TEXT leaves out those with it in their name
	rm -rf $(TARGET)/tmp/requests
	cargo test --locked --workspace --no-fail-fast $(if $(SKIP),-- --skip $(SKIP))
	cargo test --locked --workspace --test e2e -- --ignored release::

faults: ## Fail every outside call of eleven operations in three ways; FAULTS=REGEX picks cases
	cargo test --locked --profile faults --workspace --test e2e -- --ignored faults::every_call --nocapture

soak: ## Play seeded random stories of edits, mistakes and interruptions; SOAK_STORIES says how many
	cargo test --locked --profile faults --workspace --test e2e -- --ignored soak::every_story --nocapture

conformance: ## Compare with Proxmox's schema and Talos's own output in DATA
	@test -d "$(DATA)" || { echo "make conformance: no folder $(DATA); set DATA" >&2; exit 1; }
	tests/tools.sh $(TEST_TOOLS)
	DATA="$(abspath $(DATA))" cargo test --locked --workspace -- --ignored conformance:: --nocapture

peers: ## Take over a cluster that bpg/proxmox 0.111.1 and siderolabs/talos 0.11.0 built; PEERS holds their binaries
	@test -d "$(PEERS)" || { echo "make peers: set PEERS to a folder with terraform-provider-proxmox and terraform-provider-talos" >&2; exit 1; }
	tests/tools.sh tofu terraform talosctl kubectl curl isoinfo
	PEERS="$(abspath $(PEERS))" cargo test --locked --workspace --test e2e -- --ignored peers::migration:: --nocapture

# Each witness whose variable is set. One Proxmox host serves one test at a time.
WITNESSES = $(if $(PVE),witness::proxmox::) $(if $(TALOS_JUDGES),witness::talos::) $(if $(TALOSCTLS),witness::clients::) \
	$(if $(TALOS_GUEST),witness::machined::)
witness: build ## Test against Proxmox's own API server at PVE, and against Talos's own code; see docs/witnesses.md
	@test -n "$(strip $(WITNESSES))" || { echo "make witness: set PVE, TALOS_JUDGES, TALOS_GUEST or TALOSCTLS; see docs/witnesses.md" >&2; exit 1; }
	tests/tools.sh $(TEST_TOOLS)
	cargo test --locked --workspace --test e2e -- --ignored --test-threads 1 $(WITNESSES)

bench: ## Measure a release build in the lab; with PEERS, beside the two peers. BENCH picks parts
	tests/tools.sh tofu talosctl kubectl curl git time $(if $(PEERS),,terraform-provider-random)
	PEERS="$(abspath $(PEERS))" BENCH="$(BENCH)" cargo bench --locked --bench bench

fuzz: fuzz-render ## Run the parsers' property tests on ten times their usual cases, or on FUZZ_CASES
	FUZZ_CASES=$(or $(FUZZ_CASES),50000) cargo test --locked --workspace --lib --test render -- damaged no_value_makes

fuzz-render: ## Compare 20,000 random patches with talosctl
	tests/tools.sh talosctl
	RENDER_CASES=20000 cargo test --locked --workspace --test render -- --nocapture random

docs: ## Rewrite the reference pages from the schema and the examples
	tests/tools.sh terraform
	REWRITE_DOCS=1 cargo test --locked --workspace --test e2e docs::reference::

lint:
	tests/tools.sh actionlint
	actionlint
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

# A source without a host means a different registry to each CLI, so both trees are filled.
BINARY ?= $(TARGET)/release/terraform-provider-talos
install: $(BINARY) ## Let `tofu init` and `terraform init` find the provider
	@for registry in registry.opentofu.org registry.terraform.io; do \
		folder="$(PLUGINS)/$$registry/$(NAMESPACE)/talos/$(VERSION)/$(PLATFORM)"; \
		mkdir -p "$$folder" && install -m 755 "$(BINARY)" "$$folder/terraform-provider-talos_v$(VERSION)" || exit 1; \
	done
	@echo "Installed $(NAMESPACE)/talos $(VERSION) under $(PLUGINS)."

acceptance: $(BINARY) ## Create, upgrade, replace and destroy on the Proxmox that the environment names
	tests/tools.sh $(or $(CLI),tofu) talosctl kubectl
	tests/acceptance/run.sh "$(abspath $(BINARY))"

# The platforms that any machine can build, in Go's words, each with its target in Rust's.
PLATFORMS ?= linux_amd64 linux_arm64 windows_amd64
TRIPLE.linux_amd64 := x86_64-unknown-linux-musl
TRIPLE.linux_arm64 := aarch64-unknown-linux-musl
TRIPLE.windows_amd64 := x86_64-pc-windows-gnu
TRIPLE.darwin_amd64 := x86_64-apple-darwin
TRIPLE.darwin_arm64 := aarch64-apple-darwin
TRIPLE.freebsd_amd64 := x86_64-unknown-freebsd
CHECKED ?= darwin_arm64 freebsd_amd64

# BINARIES is a folder with one for each platform, such as linux_amd64/terraform-provider-talos.
DIST ?= $(TARGET)/dist
FOUND = $(foreach file,$(wildcard $(BINARIES)/*_*/terraform-provider-talos*),$(notdir $(patsubst %/,%,$(dir $(file))))=$(file))
BUILT = $(foreach it,$(PLATFORMS),$(it)=$(TARGET)/$(TRIPLE.$(it))/archive/terraform-provider-talos$(if $(filter windows_%,$(it)),.exe))
dist: $(if $(BINARIES),,$(PLATFORMS:%=build-%)) ## The release's files for PLATFORMS, or for all in BINARIES; signed if GPG_KEY names a key
	tests/tools.sh zip $(if $(GPG_KEY),gpg)
	GPG_KEY="$(GPG_KEY)" .ci/dist $(VERSION) "$(DIST)" $(if $(BINARIES),$(FOUND),$(BUILT))

platforms: dist $(CHECKED:%=check-%) ## Run what `make dist` builds, under QEMU and Wine where need be, and check the other platforms
	tests/tools.sh tofu talosctl isoinfo unzip qemu-aarch64 wine
	DIST="$(abspath $(DIST))" cargo test --locked --workspace --test e2e -- --ignored platforms::

# Zig is the C compiler and the linker for each. AWS-LC's AVX-512 code would add 0.7 MB.
build-% check-%: export AWS_LC_SYS_CFLAGS := -DMY_ASSEMBLER_IS_TOO_OLD_FOR_512AVX
build-% check-%: export AWS_LC_SYS_PREBUILT_NASM := 1
build-%: target-%
	cargo-zigbuild zigbuild --locked --profile archive --target $(TRIPLE.$*) --bin terraform-provider-talos

check-%: target-%
	cargo-zigbuild check --locked --target $(TRIPLE.$*) --bin terraform-provider-talos

target-%:
	@test -n "$(TRIPLE.$*)" || { echo "make: $* is no platform; see docs/releasing.md" >&2; exit 1; }
	tests/tools.sh zig cargo-zigbuild
	rustup target add $(TRIPLE.$*)

$(TARGET)/release/terraform-provider-talos: FORCE
	cargo build --locked --release --bin terraform-provider-talos

FORCE:
