CARGO ?= cargo

# The broker for the demo and the tests. Without one, the script finds or fetches it.
WITH_BROKER = KEYLANE_NATS_SERVER=$${KEYLANE_NATS_SERVER:-$$(scripts/nats-server.sh)} && \
	export KEYLANE_NATS_SERVER &&

.PHONY: help demo test soak

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /make \1	/p' Makefile

demo: ## Run examples/quickstart and send it a few events
	$(CARGO) build --locked
	@$(WITH_BROKER) scripts/demo.sh

test: ## Run every test
	$(WITH_BROKER) $(CARGO) test --locked --workspace --no-fail-fast

# KEYLANE_SOAK_SEED=N replays a schedule of faults.
soak: ## Break a three-node pipeline under load for ten minutes
	$(WITH_BROKER) KEYLANE_SOAK_SECONDS=$${KEYLANE_SOAK_SECONDS:-600} \
		$(CARGO) test --locked --test black_box -- --ignored --nocapture soak
