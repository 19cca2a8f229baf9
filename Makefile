CARGO ?= cargo
SEEDS ?= 0..20000

# The broker for the demo and the tests. Without one, the script finds or fetches it.
WITH_BROKER = KEYLANE_NATS_SERVER=$${KEYLANE_NATS_SERVER:-$$(scripts/nats-server.sh)} && \
	export KEYLANE_NATS_SERVER &&

.PHONY: help demo test test-containers simulate soak dist

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1	/p' Makefile

demo: ## Run examples/quickstart and send it a few events
	$(CARGO) build --locked --profile demo
	@$(WITH_BROKER) scripts/demo.sh

# The last release is built after this version, whose dependencies it shares. Where that fails, as
# it does without git history, the tests of upgrades say that they are skipped.
test: ## Run every test but those in containers
	$(CARGO) test --locked --workspace --no-run
	-scripts/build-released.sh
	$(WITH_BROKER) $(CARGO) test --locked --workspace --no-fail-fast

# The first line builds the binary as `make test` does, so that after it nothing is built twice.
test-containers: ## Test the image on a three-node broker, in Docker
	$(CARGO) test --locked --workspace --test black_box --no-run
	$(WITH_BROKER) $(CARGO) test --locked --workspace --all-features --test containers

simulate: PROFILE ?= release
simulate: ## Simulate SEEDS=FIRST..END (by default 20,000), or print each step of SEEDS=N
	KEYLANE_SEEDS=$(SEEDS) $(CARGO) test --locked --workspace --profile $(PROFILE) \
		--test simulation -- --ignored --nocapture given_seeds

# KEYLANE_SOAK_SEED=N replays a schedule of faults.
soak: simulate ## Simulate, then break a three-node pipeline under load for ten minutes
	$(WITH_BROKER) KEYLANE_SOAK_SECONDS=$${KEYLANE_SOAK_SECONDS:-600} \
		$(CARGO) test --locked --workspace --test black_box -- --ignored --nocapture soak

dist: PROFILE ?= dist
dist: ## Build a release archive in target/dist
	$(CARGO) build --locked --profile $(PROFILE)
	@scripts/dist.sh "$${CARGO_TARGET_DIR:-target}/$(PROFILE:dev=debug)/keylane"
